"""A registry with Confluent's API, through confluent-kafka's client."""

import ssl
from typing import Any

from lakefeed.config.registry import Registry
from lakefeed.errors import TableStopped
from lakefeed.kafka.registry.base import TIMEOUT_SECONDS, BadAnswer, RegisteredSchema, SchemaId

_NO_SUCH_SCHEMA = 40403  # the registry's own error code
_LARGEST_LIKELY_ID = 1 << 24  # A larger one of eight bytes is damage, and no sign of Apicurio.


class ConfluentRegistry:
    def __init__(self, settings: Registry) -> None:
        # For the CLI's start-up: this import takes a third of a second, and plain JSON does not need it.
        from confluent_kafka.schema_registry import SchemaRegistryClient  # noqa: PLC0415

        system = ssl.get_default_verify_paths()
        optional = {
            # Left to itself, the client would trust certifi's authorities in place of the system's.
            "ssl.ca.location": settings.ca_file or system.cafile or system.capath,
            "ssl.certificate.location": settings.cert_file,
            "ssl.key.location": settings.cert_file and settings.key_file,
            "basic.auth.user.info": settings.username and f"{settings.username}:{settings.password or ''}",
        }
        # Ingest tries again itself, and meanwhile serves the other tables.
        fixed = {"url": settings.url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        self._client: Any = SchemaRegistryClient(fixed | {name: str(own) for name, own in optional.items() if own})

    def schemas(self, id: SchemaId) -> list[RegisteredSchema]:
        if id.kind == "long" and int(id.value) > _LARGEST_LIKELY_ID:
            return []
        if id.kind not in ("short", "guid"):
            raise TableStopped(
                "The records come from Apicurio's converter, and `schema_registry.url` is not Apicurio's API.",
                "Set it to the converter's `apicurio.registry.url`, which ends in /apis/registry/v2 or v3.",
            )
        try:
            schema = (self._client.get_schema if id.kind == "short" else self._client.get_schema_by_guid)(id.value)
        except Exception as error:
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return []
            raise
        if not schema.schema_str:
            self._client.clear_caches()  # or it would keep that answer
            raise BadAnswer("its answer holds no schema")
        references = tuple(self._references(schema, {}).items())
        return [RegisteredSchema(schema.schema_type or "AVRO", schema.schema_str, references, _encrypts(schema))]

    def _references(self, schema: Any, found: dict[str, str]) -> dict[str, str]:
        for reference in schema.references or ():
            if reference.name not in found:
                other = self._client.get_version(reference.subject, reference.version, deleted=True).schema
                found[reference.name] = other.schema_str
                self._references(other, found)
        return found


def _encrypts(schema: Any) -> bool:
    rules = [*(schema.rule_set.domain_rules or ()), *(schema.rule_set.encoding_rules or ())] if schema.rule_set else []
    return any(str(rule.type).startswith("ENCRYPT") and not rule.disabled for rule in rules)
