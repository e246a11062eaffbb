"""A real capture reaches a DynamoDB that throttles. tests/real/replicate has the other cases, and Cassandra."""

from tests.replicate.corpus import assert_holds, replicate_through_kills
from tests.support.corpus import Case


def test_every_value_arrives_through_kills_and_throttling(rig, busy, scan):
    busy.share = 0.3
    case = Case("mysql-shop").set_up(rig)
    for table in case.tables:
        rig.table(table, targets=[{"dynamodb": {"table": table, "endpoint_url": busy.url}}])
    replicate_through_kills(rig, case)
    for table in case.tables:
        assert_holds(case, table, scan(table))
    assert busy.counts["throttled"] and busy.counts["unprocessed"]
