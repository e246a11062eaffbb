"""What a record says of its schema, and what a registry answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

TIMEOUT_SECONDS = 10

IdKind = Literal[
    "short",  # four bytes: Confluent's id, or either of Apicurio's
    "guid",  # Confluent's
    "long",  # either of Apicurio's
    "global",  # Apicurio's id of a version
    "content",  # Apicurio's id of a text
    "hash",  # Apicurio's hash of a text
    "glue",
]
# CONNECT is the schema that Kafka Connect's JSON converter would put in each message.
Encoding = Literal["AVRO", "PROTOBUF", "JSON", "CONNECT"]


class SchemaId(NamedTuple):
    kind: IdKind
    value: int | str


@dataclass(frozen=True)
class RegisteredSchema:
    encoding: str  # an `Encoding`, or the registry's name for another
    text: str
    references: tuple[tuple[str, str], ...] = ()  # the name and text of each schema that it refers to, at any depth
    is_encrypted: bool = False  # the producer encrypts some fields, or the whole payload
    ids: str = ""  # for an id that may be of either of Apicurio's kinds: global or content, as it was taken here
    is_ruled_out: bool = False  # the config names the other kind
    default_replaces_null: bool = False  # its maker's converter cannot be told to send NULL in a column with a default


class Registry(Protocol):
    def schemas(self, id: SchemaId) -> list[RegisteredSchema]:
        """Each schema that the id may stand for. None only if the registry itself says that it has no such schema.

        Raises `TableStopped` for an id of another maker's registry, and any other exception for an outage.
        """


class BadAnswer(Exception):
    """Its text is the reason, as it is shown."""
