"""Rows in order: autoregressions that borrow across columns and along time at once."""
