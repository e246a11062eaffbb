"""An inspector for each kind of catalog. A new catalog adds a file and a line, and then runs test_contract.py."""

import pytest

from tests.real.catalogs.inspectors.glue import inspecting_glue
from tests.real.catalogs.inspectors.hive import inspecting_hive
from tests.real.catalogs.inspectors.iceberg import (
    inspecting_iceberg_in_glue,
    inspecting_iceberg_in_metastore,
    inspecting_iceberg_in_sqlite,
)
from tests.real.catalogs.inspectors.unity import inspecting_unity

# Each is a context manager that takes pytest's `request` and gives an `Inspector`.
INSPECTORS = [
    pytest.param(inspecting_hive, id="hive"),
    pytest.param(inspecting_glue, id="glue", marks=pytest.mark.platform),
    pytest.param(inspecting_unity, id="unity", marks=pytest.mark.platform),
    pytest.param(inspecting_iceberg_in_sqlite, id="iceberg-sqlite", marks=pytest.mark.platform),
    pytest.param(inspecting_iceberg_in_metastore, id="iceberg-metastore", marks=pytest.mark.platform),
    pytest.param(inspecting_iceberg_in_glue, id="iceberg-glue", marks=pytest.mark.platform),
]
