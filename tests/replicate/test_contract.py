"""The contract of `Target` on Moto's DynamoDB. tests/real/replicate runs it on Cassandra."""

import pytest

pytest.register_assert_rewrite("tests.replicate.contract")

from tests.replicate.contract import TargetContract  # noqa: E402


class TestDynamoDB(TargetContract):
    @pytest.fixture
    def settings(self, moto, name):
        return lambda **options: {"dynamodb": {"table": name, "endpoint_url": moto.url} | options}
