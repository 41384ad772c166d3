"""scikit-learn estimators: thin wrappers over the functions."""
