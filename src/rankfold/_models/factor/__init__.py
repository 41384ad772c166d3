"""Products of row and column factors: ridge, variational and exact fits."""
