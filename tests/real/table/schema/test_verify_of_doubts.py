"""A table that no query can read is not equal, even if its values in doubt happen to be right."""

from lakefeed.verify import VerifyOptions, verify_tables
from tests.real.connectors.shop import on


@on("postgres")
def test_verify_gives_the_cause_of_the_stop_until_it_is_healed(follow):
    lake = follow("a int", "(1, 1), (2, 2), (3, 3)")
    lake.alter("ADD x float8 DEFAULT nullif(floor(random()), 0)")  # It is always null.
    lake.write("INSERT INTO items (id, a) VALUES (4, 4)")
    lake.catch_up()

    def verified():
        [report] = verify_tables(lake.config, [lake.config.table("items")], VerifyOptions(settle=0, wait=0))
        return report

    stopped = verified()
    assert (stopped.state, stopped.found) == ("failed", 0) and "'x'" in stopped.errors[0].cause
    lake.heal()
    assert verified().state == "equal"
