"""Follows a column through the renames of the source and of the config, to the name that is published."""

from typing import NamedTuple

from lakefeed.config import Table
from lakefeed.model.types import Column
from lakefeed.table.schema.orders import just_below
from lakefeed.table.schema.statements import Statement

Renames = dict[str, str]  # one statement's, from old name to new name


class ColumnNames(NamedTuple):
    in_source: str  # now
    published: str


class Namer:
    """Applies the renames that came after some point: the source's own, and then those of the config."""

    def __init__(self, table: Table, statements: dict[str, list[Statement]]) -> None:
        """`statements` are by shard."""
        self._config = table.renames
        self._steps = {shard: [item for item in own if item.renames] for shard, own in statements.items()}

    def step_ids(self) -> list[str]:
        """The ids of the source's renames. A rename counts once, however many shards make it."""
        return list(self._all_steps())

    def since(self, shard: str, order: bytes) -> list[Renames]:
        """The shard's renames after that order, and then those that only other shards have made yet."""
        own = _by_id(self._steps[shard])
        elsewhere = [item.renames for id, item in self._all_steps().items() if id not in own]
        return [item.displaced | item.renames for item in self._steps[shard] if item.order > order] + elsewhere

    def unapplied(self, applied: list[str]) -> list[Renames]:
        """`applied` holds `step_ids` as they were at some earlier time."""
        return [item.displaced | item.renames for id, item in self._all_steps().items() if id not in applied]

    def name(self, names: list[str], steps: list[Renames]) -> dict[str, ColumnNames]:
        """What has become of each name after `steps`."""
        in_source = names
        for renames in steps:
            in_source = _renamed(in_source, renames)
        published, configured = in_source, {old: new for old, new in self._config.items() if new}
        for _ in self._config:  # one round for each setting, since a may be renamed to b, and b to c
            published = _renamed(published, configured)
        return dict(zip(names, map(ColumnNames, in_source, published), strict=True))

    def dropped_by(self, shard: str, statement: Statement) -> set[str]:
        """The published names of the columns that the statement drops."""
        names = self.name(list(statement.dropped), self.since(shard, just_below(statement.order)))
        # Without the statement's text, a rename looks like a drop, and only `renames` shows that it is none.
        kept = set() if statement.change.statement else self.declared_by(shard, statement).keys()
        return {own.published for own in names.values()} - kept

    def declared_by(self, shard: str, statement: Statement) -> dict[str, tuple[str, Column]]:
        """The columns that the statement leaves, by published name, each with the source's name for it now."""
        names = self.name(list(statement.columns), self.since(shard, statement.order))
        return {own.published: (own.in_source, statement.columns[name]) for name, own in names.items()}

    def _all_steps(self) -> dict[str, Statement]:
        return {id: item for steps in self._steps.values() for id, item in _by_id(steps).items()}


def _by_id(steps: list[Statement]) -> dict[str, Statement]:
    """An id is a rename's text, and how often the shard had made the same rename before. Manifests store it."""
    texts = [repr(sorted(step.renames.items())) for step in steps]
    return {f"{text}#{texts[:at].count(text)}": steps[at] for at, text in enumerate(texts)}


def _renamed(names: list[str], renames: Renames) -> list[str]:
    """Case is ignored, as MySQL ignores it. A name that another column keeps cannot be taken."""
    new_names = {old.lower(): new for old, new in renames.items()}
    staying = {name for name in names if name.lower() not in new_names}
    wanted = (new_names.get(name.lower(), name) for name in names)
    return [name if new in staying else new for name, new in zip(names, wanted, strict=True)]
