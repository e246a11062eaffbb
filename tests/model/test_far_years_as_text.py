"""Years past 9999 and before 1 as text, for hashes and replication targets."""

import pyarrow as pa
import pytest

from lakefeed.model.values import as_text
from tests.support.moments import days, micros

TEXTS = ["20231-01-15T10:00:00.000001", "-0043-03-15T12:00:00.000001", "0000-02-29T00:00:00.000001"]


@pytest.mark.parametrize("text", TEXTS)
def test_hashes_and_targets_get_iso_text(text):
    day = text.partition("T")[0]
    assert as_text(pa.timestamp("us", "UTC"))(micros(text)) == text + "Z"
    assert as_text(pa.date32())(days(day)) == day
