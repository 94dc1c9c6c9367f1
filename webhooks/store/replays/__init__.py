"""A replay's row, and what it does to the queue."""
