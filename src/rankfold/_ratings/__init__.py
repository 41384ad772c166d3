"""Ratings and clicks: predictions and recommendations."""
