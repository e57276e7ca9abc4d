"""Agents that lie on purpose, to try the defences."""
