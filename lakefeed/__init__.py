"""Keeps Delta Lake tables equal to the databases that Debezium captures."""
