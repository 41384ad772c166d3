"""Robust factor analysis: a few components, with noise levels for the rows and the columns."""
