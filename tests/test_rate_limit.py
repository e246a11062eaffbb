from types import SimpleNamespace

import pytest

from lakefeed.rate_limit import RateLimiter


def test_requests_are_spaced_by_their_rows():
    waits, limiter = [], RateLimiter(0.5)
    for _ in range(3):
        limiter.pay(25, stop=SimpleNamespace(wait=waits.append))
    assert waits == pytest.approx([50, 100, 150], abs=2)


def test_a_request_gets_only_its_share_of_a_second():
    assert [RateLimiter(rate).chunk_rows(500, seconds=0.25) for rate in (None, 0.1, 100, 10**6)] == [500, 1, 25, 500]
