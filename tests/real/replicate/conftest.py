from tests.replicate.conftest import busy, moto, scan  # noqa: F401
