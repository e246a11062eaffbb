"""Catalogs in which query engines find the tables."""
