from tests.real.relational.conftest import lake, pipeline, shop

__all__ = ["lake", "pipeline", "shop"]
