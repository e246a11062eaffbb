"""Says once what is wrong with many tables."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from msgspec import Struct

ANY_TABLE = "<table>"  # stands for each table's own name
_MOST_IN_HEADING = 6
_LEAST_VARIANTS = 3  # Fewer wordings of one cause are easier to read in full.
_MOST_DIFFERING_WORDS = 12
_LEAST_SIMILARITY = 0.6
_PUNCTUATION = ".,;:"

_Statement = tuple[str, str, str]  # a table, its cause and its fix


class SharedCause(Struct):
    """A cause with its fix, and the tables of which both are true."""

    cause: str
    fix: str
    tables: list[str]
    # Further tables with this fix, each with the few words in which its cause differs, such as a count or a column.
    likewise: list[tuple[str, str]] = []

    @property
    def all_tables(self) -> list[str]:
        return list(dict.fromkeys([*self.tables, *(table for table, _ in self.likewise)]))

    @property
    def heading(self) -> str:
        """The tables' names, or their number if they are many."""
        return ", ".join(self.tables) if len(self.tables) <= _MOST_IN_HEADING else f"{len(self.tables):,} tables"

    def further_lines(self, most_names: int | None = None) -> list[str]:
        """The names that the heading leaves out."""

        def line(label: str, names: list[str]) -> str:
            shown = names[:most_names]
            more = f" and {len(names) - len(shown):,} more" if shown != names else ""
            return f"{label}: {', '.join(shown)}{more}"

        lines = [line("Tables", self.tables)] if len(self.tables) > _MOST_IN_HEADING else []
        if self.likewise:
            lines.append(line("Likewise", [f"{table} ({words})" if words else table for table, words in self.likewise]))
        return lines


def shared_causes(statements: Iterable[_Statement]) -> list[SharedCause]:
    """Joins the statements that differ only in their table's name, or also in a few words of the cause."""
    unique = list(dict.fromkeys(statements))
    by_fix: dict[str, dict[str, list[_Statement]]] = {}
    causes = _general_forms([(table, cause) for table, cause, _ in unique])
    fixes = _general_forms([(table, fix) for table, _, fix in unique])
    for statement, cause, fix in zip(unique, causes, fixes, strict=True):
        by_fix.setdefault(fix, {}).setdefault(cause, []).append(statement)
    return [shared for fix, by_cause in by_fix.items() for shared in _with_one_fix(fix, by_cause)]


def _general_forms(texts: list[tuple[str, str]]) -> list[str]:
    """Each text without its table's name, unless another table has the very same text: then it is only a word."""
    tables_by_text: dict[str, set[str]] = {}
    for table, text in texts:
        tables_by_text.setdefault(text, set()).add(table)
    return [
        text if len(tables_by_text[text]) > 1 else re.sub(rf"(?<![\w-]){re.escape(table)}(?![\w-])", ANY_TABLE, text)
        for table, text in texts
    ]


def _with_one_fix(fix: str, by_cause: dict[str, list[_Statement]]) -> list[SharedCause]:
    families: dict[str, dict[str, str]] = {}  # by the commonest wording: the others, and how each differs from it
    for cause in sorted(by_cause, key=lambda cause: -len(by_cause[cause])):
        for first, variants in families.items():
            if (difference := _difference(first, cause)) is not None:
                variants[cause] = difference
                break
        else:
            families[cause] = {}
    found: list[SharedCause] = []
    for first, variants in families.items():
        if 1 + len(variants) < _LEAST_VARIANTS:
            found += (_joined(cause, fix, by_cause[cause], []) for cause in (first, *variants))
        else:
            likewise = [(table, words) for cause, words in variants.items() for table, _, _ in by_cause[cause]]
            found.append(_joined(first, fix, by_cause[first], sorted(likewise)))
    return found


def _joined(cause: str, fix: str, statements: list[_Statement], likewise: list[tuple[str, str]]) -> SharedCause:
    if len(statements) == 1:
        [(_, cause, own_fix)] = statements
        fix = fix if likewise else own_fix
    shared = SharedCause(cause, fix, sorted({table for table, _, _ in statements}), likewise)
    if len(shared.all_tables) <= _MOST_IN_HEADING:  # so that the command can be pasted
        shared.fix = fix.replace(f"--table {ANY_TABLE}", f"--table {','.join(shared.all_tables)}")
    return shared


def _difference(first: str, other: str) -> str | None:
    """The words that `other` has in place of those of `first`, or None if it says something else."""
    theirs, own = first.split(), other.split()
    matcher = SequenceMatcher(None, _stems(theirs), _stems(own), autojunk=False)
    if matcher.quick_ratio() < _LEAST_SIMILARITY or matcher.ratio() < _LEAST_SIMILARITY:
        return None
    parts = []
    for change, their_start, their_end, start, end in matcher.get_opcodes():
        if change == "delete":
            parts.append(["without", *theirs[their_start:their_end]])
        elif change != "equal":
            has_unit = own[end - 1].replace(",", "").isdigit()
            parts.append(own[start : end + has_unit])
    if sum(map(len, parts)) > _MOST_DIFFERING_WORDS:
        return None
    return "; ".join(" ".join(words).rstrip(_PUNCTUATION) for words in parts)


def _stems(words: list[str]) -> list[str]:
    """So that "1 row" and "2 rows" differ only in their numbers."""
    return [word.rstrip(_PUNCTUATION).removesuffix("s") for word in words]
