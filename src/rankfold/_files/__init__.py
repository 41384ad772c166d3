"""Reading and writing tables, ratings, pictures, video and saved models."""
