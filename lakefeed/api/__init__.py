"""The Python API behind `lakefeed.open()`, which the command line uses too. docs/python.md is its manual.

`pipeline.py` has one method for each command. A method checks its arguments and calls the module of its stage, which
runs the jobs and builds the report. Nothing here prints, asks, or changes a setting of the process.
"""

import logging

# Without a handler of the host's, Python would print lakefeed's warnings to standard error.
logging.getLogger("lakefeed").addHandler(logging.NullHandler())
