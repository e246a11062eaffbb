"""The least that settles a stop, if the table's `source` can be asked. `heal` applies it.

Whoever raises a `TableStopped` or `NotReady` attaches one as `remedy`. An error without one is for a person.
"""

from dataclasses import dataclass, field

# Ends any advice whose commands read the database, since a table need not have a `source`, and some cannot.
WITHOUT_SOURCE = (
    "Without a `source`, have the connector take a new snapshot, or load an export with `lakefeed snapshot --from`."
)
NO_OTHER_SOURCE = (
    "lakefeed has no reader for other databases, since none could be tested against a server. Their first rows come "
    "from the connector's snapshot or from an export"
)
ADD_SOURCE = f"Add one to the table, such as mysql://reader:${{PASSWORD}}@host/database/table. {WITHOUT_SOURCE}"


@dataclass(frozen=True)
class LoadShards:
    """Read these shards in full, and replace their rows."""

    shards: tuple[str, ...] = ()  # by the lake's names; none means all of the table's
    after_ms: int = (
        0  # where only time tells: a load settles the cause if it is taken after this, by the source's clock
    )


@dataclass(frozen=True)
class RepairShards:
    """Compare these shards with the source, and read the rows that differ."""

    shards: tuple[str, ...] = ()  # likewise
    explained: bool = False  # the catalog, a statement or lost records account for it; `heal.limit` says for how much


@dataclass(frozen=True)
class RemoveShards:
    """Remove the rows of shards whose tables the source no longer has, and stop waiting for them."""

    shards: tuple[str, ...]


@dataclass(frozen=True)
class ReadRows:
    """Read the rows of one shard in which `columns` hold one of `values`: some keys, or the rows with a value."""

    shard: str
    columns: tuple[str, ...]  # by their published names
    values: tuple[tuple[object, ...], ...] = field(repr=False)  # they may be personal, so nothing logs or stores them


@dataclass(frozen=True)
class ReadRowsInDoubt:
    """Find the single rows that the stream has left in doubt, and read those."""


@dataclass(frozen=True)
class RecordAnswers:
    """Store in the lake what a person would have written under `types`. It reads no rows."""

    types: dict[str, str]
    in_place_of: dict[str, str] = field(default_factory=dict)  # the config's own entries of `types`, where it has any


@dataclass(frozen=True)
class DismissDeadLetters:
    """Give up the dead letters whose effect a later load has brought. It reads no rows."""


Remedy = DismissDeadLetters | LoadShards | RepairShards | RemoveShards | ReadRows | ReadRowsInDoubt | RecordAnswers
