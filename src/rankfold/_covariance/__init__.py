"""Robust covariance: the minimum covariance determinant, or Student's law."""
