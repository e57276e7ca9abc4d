"""What the private learners are compared with, on the same parties and wire."""
