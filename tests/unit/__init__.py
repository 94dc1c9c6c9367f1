"""No server and no database."""
