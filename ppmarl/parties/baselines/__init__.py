"""The algorithms that PP-MARL is compared with, on the same parties and wire."""
