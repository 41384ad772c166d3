"""Statistical models of a table or of ratings."""
