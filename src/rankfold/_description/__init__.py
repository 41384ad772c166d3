"""The one description of a table: its kinds of column, their transforms, and its order."""
