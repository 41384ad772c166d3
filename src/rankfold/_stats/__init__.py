"""Quantiles and robust scales, seeded samples, small Cholesky solves and conjugate gradients."""
