"""A heavy-tailed estimate that takes gaps, and sets bad cells aside."""
