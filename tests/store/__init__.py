"""A real database, with the test as receiver and worker."""
