"""The rules for single columns that `evolution` applies. docs/types.md states them for users."""
