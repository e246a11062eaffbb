"""Runs a user's SQL on the lake's tables."""
