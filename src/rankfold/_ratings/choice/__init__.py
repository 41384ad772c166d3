"""A low-rank model of what users choose, and the held-out events that tune and score it."""
