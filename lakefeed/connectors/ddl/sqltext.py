"""Splits SQL into statements and words, without a grammar, so that syntax unknown to lakefeed does no harm."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
_END_OF_COPY = re.compile(r"^\\\.\r?$|\Z", re.MULTILINE)
# The tokens that all dialects write alike. "open" is a quote or a comment that is never closed.
_COMMON_TOKENS = r"""(?P<bits>[bBxX]'[0-9a-fA-F]*'|0x[0-9a-fA-F]+\b|0b[01]+\b)
    |(?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?(?!\w))|(?P<word>(?:[\w$]|[^\s\0-\x7f])++)
    |(?P<open>['"`]|/\*)|(?P<sign>::|.)"""

STANDARD_NAME = r'"(?:[^"]++|"")*+"'
STANDARD_TEXT = r"'(?:[^']++|'')*+'"
TEXT_WITH_ESCAPES = r"'(?:[^'\\]++|\\.|'')*+'"


def token_pattern(skip: str, **quoted: str) -> re.Pattern[str]:
    """A dialect's tokenizer, from verbose regular expressions for its line comments and for its ways of quoting.

    Those ways are `name` for an identifier, `text` for a string, `escaped` for a string with backslash escapes, and
    `dollars` for a string between two copies of a group called `tag`.
    """
    own = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in quoted.items())
    return re.compile(rf"(?P<skip>\s+|{skip}|/\*.*?\*/)|{own}|{_COMMON_TOKENS}", re.VERBOSE | re.DOTALL)


STANDARD_TOKENS = token_pattern(skip=r"--[^\n]*", name=STANDARD_NAME, text=STANDARD_TEXT)


class Token(NamedTuple):
    kind: Literal["word", "name", "text", "number", "bits", "sign"]
    value: str  # without quotes and escapes
    sql: str  # as it was written

    @property
    def keyword(self) -> str:
        """A bare word in upper case, or a sign. It is empty for anything that was quoted."""
        return self.value.upper() if self.kind in ("word", "sign") else ""


Tokens = Sequence[Token]
Name = tuple[str, ...]  # the parts of a dotted name, such as a table with or without its database


def statements(sql: str, pattern: re.Pattern[str]) -> Iterator[list[Token]]:
    """Raises ValueError, naming the line, where a quote or a comment is never closed."""
    position = 0
    statement: list[Token] = []
    while match := pattern.match(sql, position):
        position = match.end()
        if match.lastgroup == "open":
            raise ValueError(f"line {sql.count(chr(10), 0, position) + 1}: {match[0]} is never closed")
        if match[0] == ";":
            if starts(statement, "COPY") and find(statement, "FROM STDIN") is not None:
                position = next(_END_OF_COPY.finditer(sql, position)).end()
            elif statement:
                yield statement
            statement = []
        elif match.lastgroup != "skip" and not (len(statement) == 1 and statement[0].keyword == "INSERT"):
            statement.append(_token(match))  # Of an INSERT, which holds a dump's rows, only that word is kept.
    if statement:
        yield statement


def _token(match: re.Match[str]) -> Token:
    sql = match[0]
    match match.lastgroup:
        case "name" | "text" as kind:
            return Token(kind, sql[1:-1].replace(sql[0] * 2, sql[0]), sql)
        case "escaped":
            body = sql.lstrip("nNeE")
            value = re.sub(rf"(?s)\\(.)|{body[0] * 2}", lambda m: _ESCAPES.get(m[1], m[1] or body[0]), body[1:-1])
            return Token("text", value, sql)
        case "dollars":
            return Token("text", sql[len(match["tag"]) : -len(match["tag"])], sql)
        case "word" | "number" | "bits" as kind:
            return Token(kind, sql, sql)
    return Token("sign", sql, sql)


def starts(tokens: Tokens, words: str) -> bool:
    wanted = words.split()
    return [token.keyword for token in tokens[: len(wanted)]] == wanted


def without(tokens: Tokens, *phrases: str) -> Tokens:
    """Drops each of the phrases, in turn, from the front if it is there."""
    for phrase in phrases:
        if starts(tokens, phrase):
            tokens = tokens[len(phrase.split()) :]
    return tokens


def outermost(tokens: Tokens) -> Iterator[int]:
    """The indexes of the tokens that no bracket encloses, the outer brackets among them."""
    depth = 0
    for index, token in enumerate(tokens):
        depth -= token.keyword in (")", "]")
        if depth <= 0:
            yield index
        depth += token.keyword in ("(", "[")


def find(tokens: Tokens, words: str) -> int | None:
    """Where the phrase first occurs outside all brackets."""
    return next((index for index in outermost(tokens) if starts(tokens[index : index + 6], words)), None)


def split_commas(tokens: Tokens) -> list[Tokens]:
    commas = [index for index in outermost(tokens) if tokens[index].keyword == ","]
    parts = (tokens[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(tokens)], strict=True))
    return [part for part in parts if part]


def bracketed(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """What the first pair of round brackets holds, and what follows it."""
    start, end = find(tokens, "("), find(tokens, ")")
    return ([], []) if start is None or end is None else (tokens[start + 1 : end], tokens[end + 1 :])
