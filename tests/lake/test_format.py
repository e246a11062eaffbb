"""A lake of format 1 opens as it is, and becomes one of format 2 at the first write."""

import json

import msgspec
import pytest

from lakefeed.lake.raw_state import RawState
from tests.support.faults.helpers import names


def commits(rig, layer="*"):
    return sorted(rig.folder.glob(f"lake/{layer}/items/_delta_log/*.json"))


def stored_state(commit):
    actions = map(json.loads, commit.read_text().splitlines())
    return next(action["commitInfo"]["lakefeed"] for action in actions if "commitInfo" in action)


def replace_state(commit, state):
    commit.write_text(commit.read_text().replace(json.dumps(stored_state(commit)), json.dumps(json.dumps(state))))


def format_version(rig):
    return json.loads((rig.folder / "lake/lakefeed.json").read_text())["format_version"]


@pytest.fixture
def old_lake(rig, items):
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    for commit in commits(rig):
        replace_state(commit, json.loads(stored_state(commit))[1])
    (rig.folder / "lake/lakefeed.json").write_text('{"format_version":1}')
    rig.send([items.insert(id=2, name="b")])


def test_commands_that_only_read_leave_format_1(rig, old_lake):
    assert names(rig.live("items")) == {1: "a"}
    for command in (["status"], ["check"], ["dlq", "list"], ["merge", "--dry-run"]):
        rig.run(*command)
        assert format_version(rig) == 1, command


@pytest.mark.parametrize("command", [["ingest", "--drain"], ["compact"], ["merge"], ["drop", "items", "--yes"]])
def test_the_first_write_makes_it_format_2(rig, old_lake, command):
    rig.run(*command)
    assert format_version(rig) == 2


def test_a_running_replica_of_format_1_cannot_read_a_newer_commit_and_so_cannot_follow_it(rig, old_lake):
    rig.sync()
    assert names(rig.merged("items")) == {1: "a", 2: "b"}
    for layer in ("raw", "merged"):
        with pytest.raises(msgspec.ValidationError, match="Expected `object`"):
            msgspec.json.decode(stored_state(commits(rig, layer)[-1]), type=RawState)  # as format 1 was read


def test_a_running_process_refuses_a_commit_of_a_newer_format(rig, items):
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    replace_state(commits(rig, "raw")[-1], [3, {}])
    assert "has format version 3" in rig.run("compact", status=1).err
