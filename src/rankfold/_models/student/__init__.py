"""The one Student mixture over rows: its parameters, its conditional laws, and its EM."""
