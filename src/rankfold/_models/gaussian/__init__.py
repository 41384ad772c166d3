"""Mixtures of Student laws over rows: conditioning and EM."""
