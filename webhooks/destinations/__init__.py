"""Where deliveries go. `kind.py` says what a kind of destination is, and `kinds/` has them."""
