"""What needs no database. tests/real/heal has the remedies."""

from lakefeed.lake.heal_journal import HealEntry, HealJournal
from lakefeed.service.table_job import TableJob
from tests.support.faults.helpers import GO_ON


def test_healing_needs_a_source(rig, items):
    assert "no `source` to heal items from" in rig.run("heal", status=2).err
    rig.table("items", heal=True)
    assert "`heal: true` needs a `source`" in rig.run("status", status=2).err


def test_a_job_that_backs_off_runs_again_once_it_is_woken(rig, items):
    [table], calls = rig.config.select(None), []

    def fail(table):
        calls.append(table.name)
        raise OSError("not yet")

    job = TableJob("merge", [table], fail)
    job.do_due(GO_ON)
    job.do_due(GO_ON)
    assert calls == ["items"]
    job.wake(table)
    job.do_due(GO_ON)
    assert calls == ["items", "items"]


def test_an_interrupted_entry_ends_when_another_begins(rig, items):
    journal = HealJournal(rig.store, "items")
    journal.record(HealEntry("items", "running", "load", "One cause.", started_ms=1))
    journal.record(HealEntry("items", "running", "repair", "Another.", started_ms=2))
    journal.record(HealEntry("items", "healed", "repair", "Another.", started_ms=2))
    assert [(entry.state, entry.action) for entry in journal.entries()] == [("failed", "load"), ("healed", "repair")]
