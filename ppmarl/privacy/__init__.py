"""Differential privacy: mechanisms, their accounting and the agents' ledgers."""
