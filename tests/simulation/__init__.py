"""Hours of traffic against the real store, on a virtual clock."""
