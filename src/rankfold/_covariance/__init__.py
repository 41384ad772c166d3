"""The minimum covariance determinant."""
