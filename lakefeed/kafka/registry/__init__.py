"""Schema registries. `base.py` states the contract, and each maker's registry has a file."""

import time
from functools import cached_property
from uuid import UUID

from lakefeed.config.registry import Registry as Settings
from lakefeed.errors import TableStopped, Unavailable
from lakefeed.kafka.registry.apicurio import ApicurioRegistry
from lakefeed.kafka.registry.base import TIMEOUT_SECONDS, BadAnswer, RegisteredSchema, Registry, SchemaId
from lakefeed.kafka.registry.confluent import ConfluentRegistry
from lakefeed.kafka.registry.glue import GlueRegistry

# For this long after a timeout, requests fail at once, since each wait holds up the other tables.
_FAIL_FAST_SECONDS = 30


class SchemaRegistry:
    """The registries that the config names."""

    def __init__(self, settings: Settings | None) -> None:
        self._settings = settings
        self._schemas: dict[SchemaId, list[RegisteredSchema]] = {}  # These are served also while requests fail at once.
        self._fail_fast_until = 0.0

    def schema(self, id: SchemaId) -> list[RegisteredSchema]:
        """As `Registry.schemas`, but an outage raises `Unavailable`: it is no fault of the record."""
        if id not in self._schemas:
            if not (found := self._fetch(id)):
                return []
            self._schemas[id] = found
        return self._schemas[id]

    def require_answer(self) -> None:
        if self._settings and self._settings.url:
            self.schema(SchemaId("short", 1))
        if self._settings and self._settings.glue:
            self.schema(SchemaId("glue", str(UUID(int=0))))

    def _fetch(self, id: SchemaId) -> list[RegisteredSchema]:
        name, started, reason = self._name(id), time.monotonic(), "timed out"
        if started >= self._fail_fast_until:
            try:
                return (self._glue if id.kind == "glue" else self._at_url).schemas(id)
            except TableStopped:
                raise
            except Exception as error:  # The clients pass on the errors of HTTP, of TLS and of a strange answer.
                if status := getattr(error, "http_status_code", None):
                    reason = f"HTTP {status}"
                elif time.monotonic() - started >= TIMEOUT_SECONDS:
                    self._fail_fast_until = time.monotonic() + _FAIL_FAST_SECONDS
                else:
                    reason = str(error) if isinstance(error, BadAnswer) else f"{type(error).__name__}: {error}"
        raise Unavailable(
            f"{name} did not give schema {id.value}: {reason}.",
            "Check that it runs, and the settings under `schema_registry`.",
        )

    def _name(self, id: SchemaId) -> str:
        """Of the registry that has such ids. Raises `TableStopped` if the config names none."""
        settings = self._settings
        if id.kind == "glue":
            if settings and settings.glue:
                return "AWS Glue's schema registry"
            raise TableStopped(
                "The records have their schemas in AWS Glue's registry, which the config does not name.",
                "Set `schema_registry.glue.region`.",
            )
        if settings and settings.url:
            return f"The schema registry at {settings.url}"
        maker = "a" if id.kind in ("short", "guid") else "Apicurio's"
        raise TableStopped(
            f"The records have their schemas in {maker} registry, which the config does not name.",
            "Set `schema_registry.url`.",
        )

    @cached_property
    def _at_url(self) -> Registry:
        assert self._settings
        return (ApicurioRegistry if self._settings.is_apicurio else ConfluentRegistry)(self._settings)

    @cached_property
    def _glue(self) -> Registry:
        assert self._settings and self._settings.glue
        return GlueRegistry(self._settings.glue)
