"""Real processes, used as a user would."""
