"""The contract and the leases on a real S3 server, with no proxy before it."""

import pytest

from lakefeed.storage.s3 import S3Storage
from tests.servers.s3 import SeaweedFS
from tests.storage import test_contract, test_s3

pytestmark = pytest.mark.platform
globals().update({name: test for name, test in vars(test_contract).items() if name.startswith("test_")})
globals().update({name: test for name, test in vars(test_s3).items() if "lease" in name or "hadoop" in name})


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def proxy():
    return None


@pytest.fixture
def storage(request, bucket):
    if "\\" in request.node.name:
        pytest.skip("SeaweedFS takes a backslash in a name for a slash")
    prefix = test_contract.ODD if request.function.__module__ == test_contract.__name__ else "lake"
    return S3Storage(f"s3://{bucket}/{prefix}")
