"""Drivers carry messages between parties."""
