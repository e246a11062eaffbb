"""The columns that a table publishes after all its schema changes."""
