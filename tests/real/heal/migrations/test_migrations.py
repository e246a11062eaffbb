"""An application migrates its schema at random, and nobody attends to lakefeed.

Two lakes follow one connector. The one with `heal` must end equal to the source. In the one without, each table must be
equal, stopped with a cause, or reported by the scheduled verify. LAKEFEED_SEED chooses other migrations.
"""

import os
from collections import Counter

import pytest

from tests.real.connectors.shop import Shop
from tests.real.heal.migrations.trial import Trial

SETTINGS = [(database, settings) for database in ("postgres", "mysql") for settings in ("safe", "defaults")]
SHORT = [("mysql", "safe", 15)]
LONG = [pytest.param(*setting, 200, marks=[pytest.mark.long, pytest.mark.timeout(1800)]) for setting in SETTINGS]


@pytest.mark.parametrize(("database", "settings", "migrations"), SHORT + LONG)
def test_random_migrations(servers, connect, tmp_path, database, settings, migrations):
    seed = int(os.environ.get("LAKEFEED_SEED", 1 + SETTINGS.index((database, settings))))
    print(f"Seed {seed}")
    with Trial(Shop(servers(database)), connect, tmp_path, safe=settings == "safe", seed=seed) as trial:
        trial.run(migrations)
    print(f"At the checkpoints, verify said: {dict(Counter(trial.verdicts))}")
    assert "equal" in trial.verdicts
