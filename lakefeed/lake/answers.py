"""The answers that `heal` found in the source, in place of settings that a person would have written."""

from msgspec import Struct

from lakefeed.config import Table
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.remedies import RecordAnswers


class Answers(Struct, omit_defaults=True):
    """Each field means what the table's setting of that name means."""

    renames: dict[str, str | None] = {}
    types: dict[str, str] = {}
    backfill: dict[str, str | bool | None] = {}


def stored_answers(store: Store, table: str) -> Answers:
    return store.read_document(paths.answers(table), Answers) or Answers()


def record_answers(store: Store, table: str, new: RecordAnswers) -> None:
    known = stored_answers(store, table)
    answers = Answers(known.renames | new.renames, known.types | new.types, known.backfill | new.backfill)
    store.write_document(paths.answers(table), answers)


def with_answers(store: Store, table: Table) -> Table:
    """The table's settings on top of its stored answers, so that the config wins."""
    if not table.source:
        return table
    answers = stored_answers(store, table.name)
    settings = {name: getattr(answers, name) | getattr(table, name) for name in Answers.__struct_fields__}
    return table.model_copy(update=settings)
