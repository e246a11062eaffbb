"""Which functions of `init` and `check` serve which kind of table."""

from lakefeed.setup.cassandra import check_cell_tables, tables_of_keyspace
from lakefeed.setup.row_tables import check_row_tables

# By the name of the `TableModel`.
TABLE_CHECKS = {"rows": check_row_tables, "cells": check_cell_tables}

# By the scheme of `init --source`: the databases whose tables are taken from the database itself, because they need
# not have topics. The tables of any other database are found in the broker's topics.
TABLE_LISTERS = {"cassandra": tables_of_keyspace}
