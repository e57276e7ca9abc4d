"""What members compute together: the secure sum, global critics and blame."""
