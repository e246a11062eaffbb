"""Reads and validates lakefeed.yaml. `model.py` says what it may hold, and `load.py` reads the file."""

from lakefeed.config.load import load_config, parse_config
from lakefeed.config.model import Config, Table

__all__ = ["Config", "Table", "load_config", "parse_config"]
