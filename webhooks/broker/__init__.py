"""Redis: wake-ups, and the spool."""
