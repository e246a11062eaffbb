"""Upkeep of the lake: compacting, and resetting, retiring or dropping."""
