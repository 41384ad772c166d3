"""Truncated SVD, the choice of rank, and fold-in."""
