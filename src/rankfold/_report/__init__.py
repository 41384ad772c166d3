"""Plots of results, and the HTML page that holds them."""
