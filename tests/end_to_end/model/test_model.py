"""For random histories, deliveries, loads, merges and rollbacks, the lake equals a dictionary."""

import os

import pytest

from tests.end_to_end.model.histories import history, play

FIRST_SEED = int(os.environ.get("MODEL_SEED", "0"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + int(os.environ.get("MODEL_EXAMPLES", "18"))))
def test_the_lake_equals_a_dictionary(tmp_path, seed):
    """`python -m tests.end_to_end.model SEED` cuts a failing history down to the steps that matter."""
    play(tmp_path, *history(seed))
