"""The background work of the long-running commands: what runs beside ingest, and when it is due."""
