"""Changes to many rows at once, each counted in a plan first."""
