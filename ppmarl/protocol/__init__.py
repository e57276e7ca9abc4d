"""Parties as state machines that take bytes in and give bytes out, and what carries them."""
