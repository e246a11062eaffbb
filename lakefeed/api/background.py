"""The server that may run beside a long call. It is imported only when it is used, which keeps start-up short."""

from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING

from lakefeed.config import Config, Table

if TYPE_CHECKING:
    from lakefeed.monitor.web.server import Loop


def listening(
    address: str | None, config: Config, tables: list[Table], loop: "Loop | None" = None
) -> AbstractContextManager[object]:
    """Serves metrics, health checks and the status page during the block, if there is an address."""
    if not address:
        return nullcontext()
    from lakefeed.monitor.web.server import serve  # noqa: PLC0415 (start-up)

    return closing(serve(address, config, tables, loop))
