from tests.real.engines.conftest import database, readers  # noqa: F401
