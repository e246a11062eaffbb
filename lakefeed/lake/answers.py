"""The types that `heal` has found for columns whose values outgrew their own, in place of entries of `types`."""

from msgspec import Struct

from lakefeed.config import Table
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.remedies import RecordAnswers


class TypeAnswer(Struct, omit_defaults=True):
    type: str
    in_place_of: str | None = None  # the config's entry at the time, if it had one


class Answers(Struct, omit_defaults=True):
    types: dict[str, TypeAnswer] = {}  # by the name that the setting has, or would have


def stored_answers(store: Store, table: str) -> Answers:
    return store.read_document(paths.answers(table), Answers) or Answers()


def record_answers(store: Store, table: str, new: RecordAnswers) -> None:
    types = {name: TypeAnswer(type, new.in_place_of.get(name)) for name, type in new.types.items()}
    store.write_document(paths.answers(table), Answers(stored_answers(store, table).types | types))


def with_answers(store: Store, table: Table) -> Table:
    """The table with the stored answers in its `types`. An entry that was edited since wins over its answer."""
    if not table.source:
        return table
    stored = stored_answers(store, table.name).types
    valid = {name: answer.type for name, answer in stored.items() if answer.in_place_of == table.types.get(name)}
    return table.model_copy(update={"types": table.types | valid}) if valid else table
