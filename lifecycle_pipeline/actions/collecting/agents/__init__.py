"""Accepting what monitoring agents write."""
