"""The kinds of column: how each is recognised, and turned into numbers for a model and back."""
