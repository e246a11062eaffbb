"""`check`."""

from dataclasses import replace

from lakefeed.api.report import Failure, Report
from lakefeed.config import Config, Table
from lakefeed.connectors.facts import CheckFinding
from lakefeed.errors import LakefeedError, redact
from lakefeed.setup.check import check as run_checks


def check(config: Config, tables: list[Table], *, ignore: list[str], records: int) -> Report[CheckFinding]:
    def is_ignored(finding: CheckFinding) -> bool:
        return finding.level != "ok" and (finding.code in ignore or f"{finding.subject}:{finding.code}" in ignore)

    findings = [_redacted(finding) for finding in run_checks(config, tables, records) if not is_ignored(finding)]
    serious = (finding for finding in findings if finding.level in ("failed", "loss"))
    return Report(findings, [Failure(found.subject, LakefeedError(found.cause, found.fix)) for found in serious])


def _redacted(finding: CheckFinding) -> CheckFinding:
    return replace(finding, subject=redact(finding.subject), cause=redact(finding.cause), fix=redact(finding.fix))
