"""The SQLite database. Nothing outside this package knows SQL."""
