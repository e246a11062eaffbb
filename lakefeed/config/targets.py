"""Settings of a table's replication targets and transforms."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from lakefeed.config.values import Duration, LocalPath, Names, Section, Size, section_or_switch

Algorithm = Literal["md5", "sha-1", "sha-256", "xxhash64", "murmurhash3", "hmac"]
Consistency = Annotated[
    Literal["ONE", "TWO", "THREE", "QUORUM", "ALL", "LOCAL_ONE", "LOCAL_QUORUM", "EACH_QUORUM"],
    BeforeValidator(lambda level: level.upper() if isinstance(level, str) else level),
]
CqlName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,48}$")]


class Hash(Section):
    column: str
    algorithm: Algorithm
    secret: str | None = Field(None, repr=False, min_length=1)
    alias: str | None = Field(None, min_length=1)
    keep_source: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.algorithm == "hmac") != (self.secret is not None):
            raise ValueError("`secret` goes with `algorithm: hmac`, and with no other")
        if self.keep_source and self.name == self.column:
            raise ValueError("`keep_source` needs an `alias` for the hash")
        return self

    @property
    def name(self) -> str:
        return self.alias or self.column


class Transform(Section):
    columns: Names = []
    exclude: Names = []
    where: str | None = Field(default=None, max_length=65_536)
    hash: list[Hash] = []
    add: dict[Annotated[str, Field(min_length=1)], Annotated[str, Field(max_length=65_536)]] = {}  # SQL, by name


class Masking(Section):
    drop: Names = []
    hash: list[Hash] = []
    optional: Names = []  # of those, the columns that some records lack

    @model_validator(mode="after")
    def _hides_each_column_once(self) -> Self:
        if any(rule.alias for rule in self.hash):
            raise ValueError("a mask hashes a column in place; an `alias` belongs in `transform`")
        names = [*self.drop, *(rule.column for rule in self.hash)]
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("name each column once")
        return self


class Expiry(Section):
    """A row expires `after` the time in `column`, or after its last change."""

    column: str | None = None
    after: Duration = timedelta(0)


class DynamoExpiry(Expiry):
    attribute: str = "ttl"


class Offload(Section):
    to: str = Field(pattern=r"^s3://[^/]+")
    over: Size = Size(100_000)
    columns: Names = []
    endpoint_url: str | None = None


class DynamoDB(Section):
    table: str = Field(pattern=r"^[A-Za-z0-9_.-]{3,255}$")
    region: str | None = None
    endpoint_url: str | None = None
    partition_key: Names = []
    sort_key: Names | None = None
    partition_attribute: str | None = None
    sort_attribute: str | None = None
    separator: str = Field("#", pattern=r"^[^\\]$")
    attributes: dict[str, str] = {}
    sets: Names = []
    nested: Literal["map", "json"] = "map"
    ttl: DynamoExpiry | None = None
    writes: Literal["batch", "single"] = "batch"
    compress: Names = []
    offload: Offload | None = None


class Tls(Section):
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    server_name: str | None = None
    verify: bool = True


class Cosmos(Section):
    throughput: int | None = Field(None, ge=400)


class Cql(Section):
    hosts: Names = Field(min_length=1)
    port: int | None = Field(None, gt=0, lt=65536)
    keyspace: CqlName
    table: CqlName
    username: str | None = None
    password: str | None = Field(None, repr=False)
    tls: Tls | None = None
    datacenter: str | None = None
    consistency: Consistency = "LOCAL_QUORUM"
    replication: dict[str, str] = {}
    partition_key: Names = []
    clustering_key: Names | None = None
    types: dict[str, Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_<>, ]*$", max_length=500)]] = {}
    truncate_timestamps: bool = False
    ttl: Expiry | None = None
    cosmos: Cosmos | None = None

    _switches = field_validator("tls", "cosmos", mode="before")(section_or_switch)

    @field_validator("types")
    @classmethod
    def _one_type_each(cls, types: dict[str, str]) -> dict[str, str]:
        for column, text in types.items():
            if any(char in ", " and text.count("<", 0, at) <= text.count(">", 0, at) for at, char in enumerate(text)):
                raise ValueError(f"give {column} one CQL type, such as text or set<int>")
        return types


class TargetSettings(Section):
    dynamodb: DynamoDB | None = None
    cql: Cql | None = None
    name: str | None = Field(None, pattern=r"^\w[\w.-]{0,127}$")
    transform: Transform | None = None
    rate: PositiveFloat | None = None  # rows a second
    workers: PositiveInt | None = Field(None, le=1024)
    retry_for: Duration = timedelta(minutes=2)
    overwrite: bool = True
    changes_after: AwareDatetime | None = None
    changes_before: AwareDatetime | None = None

    @model_validator(mode="after")
    def _one_store(self) -> Self:
        if (self.dynamodb is None) == (self.cql is None):
            raise ValueError("give either `dynamodb` or `cql`")
        if self.changes_after and self.changes_before and self.changes_after >= self.changes_before:
            raise ValueError("`changes_after` must be earlier than `changes_before`")
        return self

    @property
    def store(self) -> DynamoDB | Cql:
        store = self.dynamodb or self.cql
        assert store
        return store

    @property
    def sort_key(self) -> list[str] | None:
        return self.store.clustering_key if isinstance(self.store, Cql) else self.store.sort_key

    @property
    def label(self) -> str:
        """Names the target in reports, and its saved progress."""
        default = f"cql.{self.cql.keyspace}.{self.cql.table}" if self.cql else f"dynamodb.{self.store.table}"
        return self.name or default
