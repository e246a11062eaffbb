"""AWS Glue's schema registry, with the credentials that boto3 finds."""

from lakefeed.config.registry import GlueRegistry as Settings
from lakefeed.kafka.registry.base import TIMEOUT_SECONDS, RegisteredSchema, SchemaId


class GlueRegistry:
    def __init__(self, settings: Settings) -> None:
        import boto3  # noqa: PLC0415 (for the CLI's start-up)
        from botocore.config import Config  # noqa: PLC0415

        # Ingest tries again itself, and meanwhile serves the other tables.
        once = Config(connect_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS, retries={"total_max_attempts": 1})
        self._client = boto3.Session().client("glue", settings.region, endpoint_url=settings.endpoint, config=once)

    def schemas(self, id: SchemaId) -> list[RegisteredSchema]:
        try:
            version = self._client.get_schema_version(SchemaVersionId=id.value)
        except self._client.exceptions.EntityNotFoundException:
            return []
        return [RegisteredSchema(version["DataFormat"], version["SchemaDefinition"], default_replaces_null=True)]
