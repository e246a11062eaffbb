"""`init` and `check`."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

import lakefeed
from lakefeed import CheckFinding, InitResult
from lakefeed.cli.common import AsJson, Tables, config_path, exit_for, note, open_pipeline, print_json
from lakefeed.connectors.facts import listed
from lakefeed.errors import UsageError
from lakefeed.model.causes import shared_causes
from lakefeed.storage.schemes import LOCATION_FORMS

_LEVELS = ("ok", "warning", "loss", "failed")


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def init(
    bootstrap_servers: Annotated[str | None, _text("HOST:PORT", "The Kafka brokers.")] = None,
    lake: Annotated[str | None, _text("PATH", f"{LOCATION_FORMS.capitalize()}. Default: ./lake.")] = None,
    kafka: Annotated[list[str] | None, _text("NAME=VALUE", "A librdkafka property; repeatable.")] = None,
    schema_registry: Annotated[str | None, _text("URL", "Confluent's or Apicurio's, if the converter has one.")] = None,
    connect: Annotated[str | None, _text("URL", "Kafka Connect, for the connectors' settings.")] = None,
    metastore: Annotated[str | None, _text("URL", "thrift://host:9083.")] = None,
    glue: Annotated[str | None, _text("REGION", "Register the tables in AWS Glue.")] = None,
    timezone: Annotated[str | None, _text("ZONE", "Where a day ends. Default: UTC.")] = None,
    source: Annotated[
        str | None, _text("URL", "mysql://user:password@host, postgresql://…@host/database or mongodb://…@hosts.")
    ] = None,
    ddl: Annotated[Path | None, _text("FILE", "The tables' CREATE TABLE text.")] = None,
    topics: Annotated[str | None, _text("REGEX", "Only the topics that start like this.")] = None,
    exclude: Annotated[str | None, _text("REGEX", "Not the topics that start like this.")] = None,
    shards: Annotated[bool | None, typer.Option(help="Join topics that differ only in numbers into one table.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a config for the Debezium topics on a broker, or add the new ones to it."""
    path = config_path.get()
    if any("=" not in pair for pair in kafka or ()):
        raise UsageError("--kafka takes NAME=VALUE.", "For example: --kafka security.protocol=SSL")
    result = lakefeed.init(
        path,
        bootstrap_servers=bootstrap_servers,
        lake=lake,
        kafka=dict(pair.split("=", 1) for pair in kafka or ()),
        schema_registry=schema_registry,
        connect=connect,
        metastore=metastore,
        glue=glue,
        timezone=timezone,
        source=source,
        ddl=ddl,
        topics=topics,
        exclude=exclude,
        shards=shards,
    )
    if as_json:
        print_json(result)
    else:
        _print_added(result, path)


def _print_added(result: InitResult, path: Path) -> None:
    names = list(result.added)
    count = "1 table" if len(names) == 1 else f"{len(names)} tables"
    if result.created:
        print(f"Wrote {path} with {count}: {listed(names)}. Next: lakefeed check")
    else:
        print(f"Added {count} to {path}: {listed(names)}." if names else f"No new tables for {path}.")
    for name, members in result.added.items():
        if len(members) > 1:
            print(f"{name} joins {len(members)} topics as its shards; --no-shards keeps such topics apart.")
    if result.repartitioned:
        print(f"The `topics` of {listed(list(result.repartitioned))} now follow the partitions in the source.")
    if result.append_only:
        print(f"With `mode: append`, since their messages have no key: {listed(result.append_only)}.")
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


def check(
    table: Tables = None,
    ignore: Annotated[list[str] | None, _text("[TABLE:]CODE", "Accept a finding; repeatable.")] = None,
    records: Annotated[int, typer.Option(min=1, help="How many of each table's latest records to read.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Test the config and its connections, and report what would lose data before it reaches Kafka."""
    report = open_pipeline().check(table, ignore=ignore, records=records, strict=False)
    if as_json:
        print_json({"ok": report.ok, "findings": report.results})
    else:
        _print_findings(report.results)
    exit_for(report)


def _print_findings(findings: list[CheckFinding]) -> None:
    """A finding that many tables share is printed once. The worst come last, so that they stay on the screen."""
    by_code = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: _LEVELS.index(finding.level)):
        by_code[finding.level, finding.code].append((finding.subject, finding.cause, finding.fix))
    for (level, code), statements in by_code.items():
        for shared in shared_causes(statements):
            _print_line(level, f"{shared.heading}: {shared.cause}" + ("" if level == "ok" else f" [{code}]"))
            for line in filter(None, [shared.fix, *shared.further_lines(6 if level == "ok" else None)]):
                _print_line("", line)
    counts = Counter(finding.level for finding in findings)
    print(f"\n{counts['failed']} failed, {counts['loss']} losing data, {counts['warning']} to look at.")


def _print_line(label: str, text: str) -> None:
    print(f"{label:8}" + "".join(character if character.isprintable() else " " for character in text))
