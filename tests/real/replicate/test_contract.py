"""The contract of `Target` on a real Cassandra."""

from uuid import uuid4

import pytest

pytest.register_assert_rewrite("tests.replicate.contract")

from tests.replicate.contract import TargetContract  # noqa: E402


class TestCql(TargetContract):
    @pytest.fixture
    def settings(self, cassandra):
        store = {"hosts": "127.0.0.1", "port": cassandra.port, "keyspace": "contract", "table": f"t{uuid4().hex}"}
        return lambda **options: {"cql": store | options}
