"""Tables as people type them."""
