"""A repair never stores a masked column under a name that `mask` lacks."""

import pytest

from lakefeed.verify import VerifyOptions, verify_tables
from tests.real.connectors.shop import on


@on("mariadb")
@pytest.mark.parametrize("renamed", [False, True])
def test_a_repair_stops_once_a_masked_column_has_another_name(follow, renamed):
    lake = follow("email varchar(50), n int", "(1, 'private', 1)", mask={"drop": ["email"]})
    if renamed:
        lake.alter("RENAME COLUMN email TO mail")
        lake.catch_up()
        lake.merge()
    lake.shop.run("UPDATE items SET n = 2")
    [report] = verify_tables(lake.config, [lake.table], VerifyOptions(repair=True, settle=0))
    assert ["`mask` names 'email'" in error.cause for error in report.errors] == [True] * renamed
    assert lake.live()[1]["n"] == (1 if renamed else 2)
    assert "private" not in str(lake.live())
