"""The source databases, under one import. `database.Database` is their interface."""

from .mariadb import MariaDB
from .mysql import MySQL
from .postgres import Postgres

__all__ = ["MariaDB", "MySQL", "Postgres"]
