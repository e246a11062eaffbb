"""How cells combine into the current rows."""
