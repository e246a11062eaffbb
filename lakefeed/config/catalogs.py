"""Settings of the entries under `catalogs`."""

from typing import Self

from pydantic import Field, model_validator

from lakefeed.config.values import Properties, Section


class Glue(Section):
    region: str | None = None


class Unity(Section):
    url: str
    catalog: str
    token: str | None = Field(None, repr=False)


class CatalogSettings(Section):
    """One of the keys is set."""

    glue: Glue | None = None
    unity: Unity | None = None
    iceberg: Properties | None = Field(None, repr=False)  # as PyIceberg's `load_catalog` takes them

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in type(self).model_fields) != 1:
            raise ValueError("give each entry one of `glue`, `unity` and `iceberg`, with its settings under it")
        return self
