"""`init` and `check`."""

from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from lakefeed.cli.common import AsJson, Tables, config_path, note, print_json, read_config
from lakefeed.errors import UsageError, redact
from lakefeed.setup.findings import CheckFinding, listed

_LEVELS = ("ok", "warning", "loss", "failed")


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def init(
    bootstrap_servers: Annotated[str | None, _text("HOST:PORT", "The Kafka brokers.")] = None,
    lake: Annotated[str | None, _text("PATH", "A folder or s3://bucket/prefix. Default: ./lake.")] = None,
    kafka: Annotated[list[str] | None, _text("NAME=VALUE", "A librdkafka property; repeatable.")] = None,
    schema_registry: Annotated[str | None, _text("URL", "Needed for Avro.")] = None,
    connect: Annotated[str | None, _text("URL", "Kafka Connect, for the connectors' settings.")] = None,
    metastore: Annotated[str | None, _text("URL", "thrift://host:9083.")] = None,
    timezone: Annotated[str | None, _text("ZONE", "Where a day ends. Default: UTC.")] = None,
    source: Annotated[str | None, _text("URL", "mysql://user:password@host or postgresql://…@host/database.")] = None,
    ddl: Annotated[Path | None, _text("FILE", "The tables' CREATE TABLE text.")] = None,
    topics: Annotated[str | None, _text("REGEX", "Only the topics that start like this.")] = None,
    exclude: Annotated[str | None, _text("REGEX", "Not the topics that start like this.")] = None,
    shards: Annotated[bool, typer.Option(help="Join topics that differ only in numbers into one table.")] = True,
    as_json: AsJson = False,
) -> None:
    """Write a config for the Debezium topics on a broker, or add the new ones to it."""
    from lakefeed.setup.init import InitOptions, init_config

    path = config_path.get()
    if any("=" not in pair for pair in kafka or ()):
        raise UsageError("--kafka takes NAME=VALUE.", "For example: --kafka security.protocol=SSL")
    properties = {"bootstrap.servers": bootstrap_servers} if bootstrap_servers else {}
    sections = {
        "lake": lake and (lake if "://" in lake or "${" in lake else _from_config(Path(lake), path)),
        "timezone": timezone,
        "kafka": properties | dict(pair.split("=", 1) for pair in kafka or ()),
        "schema_registry": schema_registry and {"url": schema_registry},
        "connect": connect and {"url": connect},
        "metastore": metastore,
    }
    given = {key: value for key, value in sections.items() if value}
    result = init_config(
        path, InitOptions(given, topics, exclude, source, _from_config(ddl, path) if ddl else None, shards)
    )
    if as_json:
        return print_json(result)
    names = list(result.added)
    count = f"{len(names)} table{'s' * (len(names) != 1)}"
    if result.created:
        print(f"Wrote {path} with {count}: {listed(names)}. Next: lakefeed check")
    else:
        print(f"Added {count} to {path}: {listed(names)}." if names else f"No new tables for {path}.")
    for name, members in result.added.items():
        if len(members) > 1:
            print(f"{name} joins {len(members)} topics as its shards; --no-shards keeps such topics apart.")
    if result.keyless:
        note(f"Left as comments until they have a `primary_key`: {listed(result.keyless)}.")
    if result.untyped:
        note(f"The messages of {listed(result.untyped)} carry no types. Add `ddl` or `source`.")
    for text in result.notes:
        note(text)
    reasons = defaultdict(list)
    for topic, reason in result.skipped.items():
        reasons[reason].append(topic)
    for reason, skipped in reasons.items():
        note(f"Left out {listed(skipped)}. {reason}")
    return None


def _from_config(typed: Path, config: Path) -> str:
    """A path on the command line starts at the working folder, and one in the config at the config's."""
    if typed.is_absolute() or config.parent.resolve() == Path.cwd():
        return str(typed) if typed.is_absolute() or typed.parts[:1] == ("~",) else f"./{typed}"
    return str(typed.expanduser().resolve())


def check(
    table: Tables = None,
    ignore: Annotated[list[str] | None, _text("[TABLE:]CODE", "Accept a finding; repeatable.")] = None,
    records: Annotated[int, typer.Option(min=1, help="How many of each table's latest records to read.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Test the config and its connections, and report what would lose data before it reaches Kafka."""
    from lakefeed.setup.check import check as run_checks

    config, ignored = read_config(), set(ignore or ())
    found = run_checks(config, config.select(table), records)
    findings = [f for f in found if f.level == "ok" or not ignored & {f.code, f"{f.subject}:{f.code}"}]
    counts = Counter(finding.level for finding in findings)
    passed = not (counts["failed"] or counts["loss"])
    if as_json:
        entries = [{key: redact(text) for key, text in asdict(finding).items()} for finding in findings]
        print_json({"ok": passed, "findings": entries})
    else:
        _print(findings)
        print(f"\n{counts['failed']} failed, {counts['loss']} losing data, {counts['warning']} to look at.")
    if not passed:
        raise typer.Exit(1)


def _print(findings: list[CheckFinding]) -> None:
    """What is true of many tables is said once, and the worst comes last, where the eye is."""
    subjects = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: _LEVELS.index(finding.level)):
        subjects[finding.level, finding.code, finding.cause, finding.fix].append(finding.subject)
    for (level, code, cause, fix), names in subjects.items():
        lines = [f"{level:8}{listed(names)}: {cause}" + f" [{code}]" * (level != "ok"), *[" " * 8 + fix] * bool(fix)]
        for line in lines:
            print("".join(character if character.isprintable() else " " for character in redact(line)))
