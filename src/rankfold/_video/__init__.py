"""Clips that are too long to hold: their background, and their SVD."""
