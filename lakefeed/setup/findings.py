"""MOVED to connectors/facts.py."""

from lakefeed.connectors.facts import CheckFinding, listed

__all__ = ["CheckFinding", "listed"]
