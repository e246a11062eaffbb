"""Settings under `schema_registry`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lakefeed.config.values import LocalPath, Section


class GlueRegistry(Section):
    region: str | None = None
    endpoint: str | None = None


class Registry(Section):
    url: str | None = None
    ids: Literal["global", "content"] | None = None  # what an id of Apicurio's is, where the record does not say
    username: str | None = None
    password: str | None = Field(None, repr=False)
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    glue: GlueRegistry | None = None

    @property
    def is_apicurio(self) -> bool:
        return any(path in (self.url or "") for path in ("/apis/registry/", "/apis/ccompat/"))

    @model_validator(mode="after")
    def _names_a_registry(self) -> Self:
        if not (self.url or self.glue):
            raise ValueError("give `url`, or `glue: {region: ...}` for AWS Glue's registry")
        if self.ids and not self.is_apicurio:
            raise ValueError("`ids` is for Apicurio, whose `url` ends in /apis/registry/v2 or /apis/registry/v3")
        return self
