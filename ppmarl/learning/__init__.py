"""Networks, replay and global critics."""
