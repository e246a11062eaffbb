"""MySQL and MariaDB. `connector.py` puts the parts together."""
