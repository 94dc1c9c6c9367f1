"""Connections, dialects, tables, migrations and files."""
