"""Seeded histories of a database, its connector and Kafka. The truth is the simulated database's rows.

Only `judge` imports lakefeed.
"""
