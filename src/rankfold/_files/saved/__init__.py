"""Saved models: the format, and the upgrade of older files."""
