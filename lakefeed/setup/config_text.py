"""Writes lakefeed.yaml, and adds to one as text, so that its comments and layout stay."""

import re
from typing import Any

import yaml

from lakefeed.errors import UsageError

_PLAIN = re.compile(r"(?!(null|Null|NULL)$)(\w|\.?/)[\w./$@:{}-]*(?<!:)")


def scalar(text: str, in_flow: bool = False) -> str:
    if _PLAIN.fullmatch(text) and not (in_flow and re.search("[{}]", text)):
        return text
    style = "'" if text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=1 << 30).strip()


def flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{scalar(key, True)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    return "null" if value is None else scalar(value, True)


def scalars(text: str) -> list[str]:
    """Each key and value, without its quotes and escapes."""
    return [token.value for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]


def block(settings: dict[str, Any], indent: str = "") -> str:
    lines = []
    for key, value in settings.items():
        if isinstance(value, dict):
            lines.append(f"{indent}{scalar(key)}:\n{block(value, indent + '  ')}")
        else:
            lines.append(f"{indent}{scalar(key)}: {scalar(value) if isinstance(value, str) else flow(value)}\n")
    return "".join(lines)


def entry(name: str, settings: dict[str, Any]) -> str:
    """A table on one line."""
    return f"{scalar(name)}: {flow(settings)}" if settings else f"{scalar(name)}:"


def with_sections(text: str, sections: dict[str, Any]) -> str:
    """Puts top-level settings before `tables`."""
    if not sections:
        return text
    key, _ = _tables(text)
    at = key.start_mark.index - key.start_mark.column
    return text[:at] + block(sections, " " * key.start_mark.column) + text[at:]


def with_tables(text: str, entries: list[str]) -> str:
    if not entries:
        return text
    key, tables = _tables(text)
    indent = " " * (key.start_mark.column + 2)
    if isinstance(tables, yaml.MappingNode) and tables.value and tables.flow_style:
        at = text.index("{", tables.start_mark.index) + 1
        lines = (line if line.startswith("#") else f"{line} ," for line in entries)
        return text[:at] + "".join(f"\n{indent}{line}" for line in lines) + f"\n{indent}" + text[at:]
    if isinstance(tables, yaml.MappingNode) and tables.value:
        indent = " " * tables.value[0][0].start_mark.column
        # The mapping ends where the next key starts, and the comments just above belong to that key.
        lines_before = text[: tables.end_mark.index].split("\n")
        while not lines_before[-1].strip() or lines_before[-1].startswith("#"):
            lines_before.pop()
        at = len("\n".join(lines_before))
    else:
        text = text[: tables.start_mark.index] + text[tables.end_mark.index :]  # {} or null
        at = (text + "\n").index("\n", key.end_mark.index)
    return text[:at] + "".join(f"\n{indent}{line}" for line in entries) + (text[at:] or "\n")


def with_value(text: str, place: tuple[str, ...], value: Any) -> str:
    """Sets one key, the last of `place`, in a section or a table that the text already has."""
    *sections, name = place
    node: Any = yaml.compose(text, yaml.SafeLoader)
    for section in sections:
        node = next(member for key, member in node.value if key.value == section)
    line, start = f"{scalar(name)}: {flow(value)}", node.start_mark.index
    if not isinstance(node, yaml.MappingNode):  # It is empty.
        return f"{text[:start].rstrip(' ')} {{{line}}}{text[node.end_mark.index :]}"
    for key, old in node.value:
        if key.value == name:
            # A list in block style ends where the next key starts, which is after any comments.
            last = old.value[-1] if isinstance(old, yaml.SequenceNode) and not old.flow_style else old
            end = len(text[: last.end_mark.index].rstrip())  # A block of text includes its last line's end.
            return text[: key.start_mark.index] + line + text[end:]
    if node.flow_style:
        at = text.index("{", start) + 1
        return text[:at] + line + ", " * bool(node.value) + text[at:]
    first = node.value[0][0].start_mark
    return f"{text[: first.index]}{line}\n{' ' * first.column}{text[first.index :]}"


def _tables(text: str) -> tuple[yaml.Node, yaml.Node]:
    root = yaml.compose(text, yaml.SafeLoader)
    if isinstance(root, yaml.MappingNode) and not root.flow_style:
        for key, value in root.value:
            if key.value == "tables":
                return key, value
    raise UsageError("The config has no `tables:` line that init can add to.", "Write it in YAML's block style.")
