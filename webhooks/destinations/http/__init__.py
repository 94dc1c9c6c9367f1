"""Making HTTP requests, for the kinds that do."""
