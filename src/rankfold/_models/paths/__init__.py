"""Each column's own path through time, within units."""
