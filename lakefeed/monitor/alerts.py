"""Tells webhooks of an incident once when it is raised and once when it has cleared."""

import hashlib
import html
import logging
from collections.abc import Collection, Iterable
from typing import Literal

import httpx
import msgspec
from msgspec import Struct

from lakefeed import clock
from lakefeed.config.monitor import Webhook
from lakefeed.monitor.findings import KINDS, Finding, Kind, counted
from lakefeed.monitor.memory import Announced

_log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 10
_KEPT_FINDINGS = 200
_SLACK_LINES = 10

Event = Literal["raised", "cleared"]


class Message(Struct):
    event: Event
    title: str
    kind: Kind
    at_ms: int
    tables: list[str]
    findings: list[Finding]


def announce(
    webhooks: Iterable[Webhook],
    announced: dict[str, dict[str, Announced]],
    findings: Iterable[Finding],
    unknown: Collection[str],
) -> None:
    """Sends what has changed, and records in `announced` what each webhook accepted.

    The `unknown` tables were not read in this round, so their incidents are not cleared.
    """
    current: dict[str, Announced] = {}
    for finding in findings:
        current.setdefault(finding.incident, Announced(finding.title, [])).findings.append(finding)
    hooks = {hashlib.sha256(hook.url.encode()).hexdigest()[:16]: hook for hook in webhooks}
    for removed in announced.keys() - hooks.keys():
        del announced[removed]
    for number, (digest, hook) in enumerate(hooks.items(), 1):
        told = announced.setdefault(digest, {})
        for name in told.keys() & current.keys():  # The message that clears it will name every table it affected.
            known = {finding.table for finding in told[name].findings}
            told[name].findings += [finding for finding in current[name].findings if finding.table not in known]
        raised = {name: incident for name, incident in current.items() if name not in told}
        cleared = {
            name: incident
            for name, incident in told.items()
            if name not in current and not any(finding.table in unknown for finding in incident.findings)
        }
        try:
            for batch in _by_title(raised):
                _post(hook, _message("raised", batch.values()))
                told |= {name: Announced(item.title, list(item.findings)) for name, item in batch.items()}
            for batch in _by_title(cleared):
                _post(hook, _message("cleared", batch.values()))
                for name in batch:
                    del told[name]
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # Its text may hold the URL, which is a secret.
            status = isinstance(error, httpx.HTTPStatusError) and f"HTTP {error.response.status_code}"
            _log.warning("webhook %d failed, and is tried again next round: %s", number, status or type(error).__name__)


def _by_title(incidents: dict[str, Announced]) -> list[dict[str, Announced]]:
    batches: dict[str, dict[str, Announced]] = {}
    for name, incident in incidents.items():
        batches.setdefault(incident.title, {})[name] = incident
    return list(batches.values())


def _message(event: Event, incidents: Collection[Announced]) -> Message:
    findings = [finding for incident in incidents for finding in incident.findings]
    kind = min((finding.kind for finding in findings), key=KINDS.index)
    tables = sorted({finding.table for finding in findings})
    return Message(event, next(iter(incidents)).title, kind, clock.now_ms(), tables, findings[:_KEPT_FINDINGS])


def _post(hook: Webhook, message: Message) -> None:
    body = msgspec.json.encode(_for_slack(message) if hook.format == "slack" else message)
    headers = {"Content-Type": "application/json"}
    with httpx.stream("POST", hook.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS) as reply:
        reply.raise_for_status()


def _for_slack(message: Message) -> dict[str, object]:
    tables = ", ".join(message.tables) if len(message.tables) <= 3 else counted(len(message.tables), "table")
    if message.event == "cleared":
        lines = [f":white_check_mark: *lakefeed, cleared: {message.title}* ({tables})"]
    else:
        shown = message.findings[:_SLACK_LINES]
        lines = [f"{':warning:' if message.kind == 'late' else ':red_circle:'} *lakefeed: {message.title}* ({tables})"]
        lines += (f"• {finding.table}: {finding.cause}" for finding in shown)
        if len(shown) < len(message.findings):
            lines.append("• and more: see `lakefeed status`")
        lines += dict.fromkeys(finding.fix for finding in shown)
    # Slack reads <...> as a link or a mention.
    return {"text": html.escape("\n".join(lines), quote=False), "unfurl_links": False}
