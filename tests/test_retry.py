"""The retry policies, against the pauses and attempts that the docs state."""

import threading

import pytest

from lakefeed import retry
from lakefeed.errors import Conflict, NotReady, TableStopped, Unavailable


def pauses(policy, count):
    return [policy.pause(failures) for failures in range(1, count + 1)]


def test_pauses_double_up_to_their_limit():
    assert pauses(retry.for_ingest(Unavailable("")), 8) == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert pauses(retry.SOURCE_READ, 3) == [0.2, 1, 3]
    assert retry.for_scheduled_job(NotReady("")).pause(10**6) == 5 * 60
    assert retry.for_scheduled_job(TableStopped("")).pause(10**6) == 30 * 60
    assert all(5 <= retry.TARGET_REQUEST.pause(failures) <= 10 for failures in range(9, 100))


def test_a_drain_gives_up_by_the_kind_of_error():
    assert [retry.for_ingest(kind("")).attempts for kind in (TableStopped, Unavailable, Conflict)] == [1, 5, 20]


@pytest.mark.parametrize(
    ("kind", "stopped", "attempts"), [(Conflict, False, 3), (Conflict, True, 1), (NotReady, False, 1)]
)
def test_only_the_policy_s_errors_are_tried_again_and_the_last_is_raised(kind, stopped, attempts):
    calls, stop = [], threading.Event()
    if stopped:
        stop.set()

    def fail():
        calls.append(None)
        raise kind(f"attempt {len(calls)}")

    with pytest.raises(kind, match=f"attempt {attempts}"):
        retry.retried(fail, stop, policy=retry.WHOLE_MERGE)


def test_a_time_limit_allows_one_more_attempt_and_starts_again_with_progress():
    backoff = retry.Backoff(retry.RetryPolicy(first_pause=0.001, longest_pause=1), time_limit=0)
    for _ in range(2):
        assert [backoff.wait(), backoff.wait()] == [True, False]
        backoff.reset()
