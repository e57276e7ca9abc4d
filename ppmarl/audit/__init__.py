"""Measuring what a run really reveals and costs."""
