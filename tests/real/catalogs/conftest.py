from tests.real.engines.conftest import database, readers  # noqa: F401
from tests.storage.conftest import moto  # noqa: F401
