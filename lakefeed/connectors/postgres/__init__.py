"""PostgreSQL. `connector.py` puts the parts together."""
