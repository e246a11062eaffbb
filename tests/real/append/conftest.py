from tests.real.connectors.conftest import lake, pipeline, shop

__all__ = ["lake", "pipeline", "shop"]
