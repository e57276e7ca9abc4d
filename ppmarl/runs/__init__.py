"""A run from start to finish: its settings, its folder, training, and the policy it leaves."""
