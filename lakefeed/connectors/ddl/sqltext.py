"""Splits SQL into statements and words, without a grammar, so that syntax unknown to lakefeed does no harm."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'"
_SHARED = r"""|(?P<bits>[bBxX]'[0-9a-fA-F]*'|0x[0-9a-fA-F]+\b|0b[01]+\b)
    |(?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?(?!\w))|(?P<word>(?:[\w$]|[^\s\0-\x7f])++)
    |(?P<open>['"`]|/\*)|(?P<sign>::|.)"""
_TOKENS = {
    "mysql": re.compile(
        rf"""(?P<skip>\s+|(?:--|\#)[^\n]*|/\*.*?\*/)|(?P<name>`(?:[^`]++|``)*+`)
        |(?P<quoted>"(?:[^"\\]++|\\.|"")*+")|(?P<escaped>[nN]?{_ESCAPED}){_SHARED}""",
        re.VERBOSE | re.DOTALL,
    ),
    "postgres": re.compile(
        rf"""(?P<skip>\s+|(?:--|\\)[^\n]*|/\*.*?\*/)|(?P<name>"(?:[^"]++|"")*+")|(?P<escaped>[eE]{_ESCAPED})
        |(?P<text>'(?:[^']++|'')*+')|(?P<dollars>(?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z)){_SHARED}""",
        re.VERBOSE | re.DOTALL,
    ),
}
_END_OF_COPY = re.compile(r"^\\\.\r?$|\Z", re.MULTILINE)


class Token(NamedTuple):
    kind: Literal["word", "name", "text", "number", "bits", "sign"]
    value: str  # without quotes and escapes
    sql: str

    @property
    def keyword(self) -> str:
        """Words in upper case and signs; nothing that was quoted."""
        return self.value.upper() if self.kind in ("word", "sign") else ""


Tokens = Sequence[Token]


def statements(sql: str, dialect: str) -> Iterator[list[Token]]:
    """Raises ValueError, naming the line, where a quote or a comment is never closed."""
    pattern, position = _TOKENS[dialect], 0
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
            statement.append(_token(match))  # a dump's rows are not kept
    if statement:
        yield statement


def _token(match: re.Match[str]) -> Token:
    sql = match[0]
    match match.lastgroup:
        case "name" | "text" as kind:
            return Token(kind, sql[1:-1].replace(sql[0] * 2, sql[0]), sql)
        case "escaped" | "quoted":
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
    return next((index for index in outermost(tokens) if starts(tokens[index : index + 6], words)), None)


def split_commas(tokens: Tokens) -> list[Tokens]:
    commas = [index for index in outermost(tokens) if tokens[index].keyword == ","]
    parts = (tokens[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(tokens)], strict=True))
    return [part for part in parts if part]


def bracketed(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """What the first pair of round brackets holds, and what follows it."""
    start, end = find(tokens, "("), find(tokens, ")")
    return ([], []) if start is None or end is None else (tokens[start + 1 : end], tokens[end + 1 :])


def identifier(token: Token, dialect: str) -> str:
    return token.value.lower() if dialect == "postgres" and token.kind == "word" else token.value


def qualified_name(tokens: Tokens, dialect: str) -> tuple[tuple[str, ...], Tokens]:
    """The parts of the dotted name at the front, and what follows it."""
    end = 1
    while starts(tokens[end : end + 1], "."):
        end += 2
    return tuple(identifier(token, dialect) for token in tokens[:end:2]), tokens[end:]
