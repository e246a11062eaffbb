"""The lake ends equal to a simulated database. SIMULATOR_SEED names the first history."""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context

import pytest

from tests.end_to_end.simulator import judge
from tests.end_to_end.simulator.commit_history import CommitHistory
from tests.end_to_end.simulator.commit_logs import KINDS
from tests.end_to_end.simulator.history import History
from tests.end_to_end.simulator.judge import AT_ONCE, wrong_seeds
from tests.support.direct import Direct

FIRST = int(os.environ.get("SIMULATOR_SEED", "0"))
every_commit_log = pytest.mark.parametrize("dialect", KINDS)


@pytest.mark.parametrize("first", range(FIRST, FIRST + 2000, AT_ONCE))
def test_the_order_gives_the_rows_of_the_database(first):
    assert wrong_seeds(first) == []


@pytest.mark.parametrize("seed", range(FIRST, FIRST + 40))
def test_the_merged_table_has_the_rows_of_the_database(tmp_path, seed):
    history = History(seed)
    (tmp_path / "items.sql").write_text("CREATE TABLE items (id INT PRIMARY KEY, value INT);")
    lake = Direct(tmp_path, {"resnapshot": "full", "ddl": str(tmp_path / "items.sql")})
    assert judge.through_lake(history, lake) == history.database.rows


@every_commit_log
def test_the_order_of_commits_gives_the_rows_of_the_database(dialect):
    assert wrong_seeds(FIRST, dialect, count=100) == []


@every_commit_log
@pytest.mark.parametrize(
    "seed", [FIRST, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(FIRST + 1, FIRST + 40))]
)
def test_the_merged_table_has_the_rows_of_a_database_ordered_by_commits(tmp_path, dialect, seed):
    history = CommitHistory(seed, dialect)
    (tmp_path / "items.sql").write_text('CREATE TABLE items ("id" INT PRIMARY KEY, "value" INT);')
    ddl = {} if dialect == "mongodb" else {"ddl": str(tmp_path / "items.sql")}
    assert judge.through_lake(history, Direct(tmp_path, {"resnapshot": "full"} | ddl)) == history.database.rows


@pytest.mark.long
@every_commit_log
def test_five_thousand_histories_ordered_by_commits(dialect):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(wrong_seeds, range(FIRST, FIRST + 5000, AT_ONCE), repeat(dialect))
        assert [seed for seeds in found for seed in seeds] == []


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_hundred_thousand_histories():
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        wrong = [seed for seeds in pool.map(wrong_seeds, range(FIRST, FIRST + 100_000, AT_ONCE)) for seed in seeds]
    assert wrong == []
