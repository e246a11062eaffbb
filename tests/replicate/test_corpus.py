"""Real captures reach a DynamoDB that throttles, with every value equal."""

import pytest

from tests.replicate.corpus import assert_holds, replicate_through_kills
from tests.support.corpus import Case


@pytest.mark.parametrize("source", ["mysql-shop", "postgres-shop", "mysql-types", "postgres-types"])
def test_every_value_arrives_through_kills_and_throttling(rig, busy, scan, source):
    busy.share = 0.3
    case = Case(source).set_up(rig, targets=[])
    for table in case.tables:
        rig.table(table, targets=[{"dynamodb": {"table": f"{source}.{table}", "endpoint_url": busy.url}}])
    replicate_through_kills(rig, case)
    for table in case.tables:
        assert_holds(case, table, scan(f"{source}.{table}"))
    assert busy.counts["throttled"]
    rig.run("verify", "--target")
