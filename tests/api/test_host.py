"""What lakefeed does to the process that it runs in. Each test starts a fresh one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.rig import Record


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.parametrize("thread", ["main", "other"])
def test_the_api_changes_no_setting_of_its_host_and_prints_nothing(rig, items, thread):
    rig.send([items.insert(id=1, name="a"), Record(items.topic, b'{"id":9}', b"not json")])
    assert python(Path(__file__).with_name("host.py"), rig.path, thread) == {"rows": 1, "changed": {}}


def test_importing_loads_nothing_and_the_command_line_starts_without_an_engine():
    script = """
import json, sys
import lakefeed
imported = [name for name in sys.modules if name.startswith("lakefeed")]
import lakefeed.cli
print(json.dumps([imported, sorted({"duckdb", "pyarrow", "deltalake", "confluent_kafka"} & sys.modules.keys())]))
"""
    assert python("-c", script) == [["lakefeed"], []]


def test_no_module_makes_an_arrow_value_as_it_is_imported():
    """PyArrow imports pandas for its first value, which would slow the start of every command."""
    script = """
import json, sys
from lakefeed import *
print(json.dumps("pandas" in sys.modules))
"""
    assert python("-c", script) is False
