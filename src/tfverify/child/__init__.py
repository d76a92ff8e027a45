"""Calls into another Python process, with a deadline."""
