"""Completion of tables and ratings."""
