import threading
from contextlib import closing

from lakefeed.scheduler import Scheduler
from tests.support.rig import eventually


def test_a_slow_job_holds_up_no_other_and_is_named_if_it_outlasts_the_close():
    entered, released, turns = threading.Event(), threading.Event(), []

    def slow():
        entered.set()
        released.wait()
        return 0

    def quick():
        turns.append(entered.is_set())
        return 0.001

    scheduler = Scheduler()
    scheduler.add("slow", slow)
    scheduler.add("quick", quick)
    eventually(lambda: turns.count(True) >= 3)
    eventually(lambda: scheduler.close(timeout=0) == ["slow"])
    released.set()
    assert scheduler.close() == []


def test_a_job_that_fails_is_logged_and_runs_again_until_it_returns_none(caplog):
    turns, ended = [], threading.Event()

    def job():
        turns.append(len(turns))
        if len(turns) == 1:
            raise ConnectionError("refused")
        return 0 if len(turns) < 3 else None

    with closing(Scheduler()) as scheduler:
        scheduler.add("sync", job, retry_after=0, on_close=ended.set)
        assert ended.wait(60)
    assert turns == [0, 1, 2]
    assert "sync failed: ConnectionError: refused" in caplog.messages


def test_closing_ends_a_pause_at_once_and_cleans_up():
    calls = []
    with closing(Scheduler()) as scheduler:
        scheduler.add("hourly", lambda: calls.append("turn"), first_after=3600, on_close=lambda: calls.append("close"))
    assert calls == ["close"]
