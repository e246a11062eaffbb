"""What needs no database. tests/real/heal has the remedies."""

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
