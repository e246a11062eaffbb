"""Airflow 3 DAGs for the tables of a lakefeed.yaml. Copy this file to the DAGs folder; docs/nightly.md has the rest.

It runs lakefeed as a command and never imports it, so the two need not share a Python environment.
"""

import json
import os
import re
import shlex
import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import yaml
from airflow.sdk import DAG, Asset, Param, get_current_context, task

try:
    from airflow.sdk import CronTriggerTimetable
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 3.0 and 3.1. Later versions deprecate these places.
    from airflow.exceptions import AirflowFailException
    from airflow.timetables.trigger import CronTriggerTimetable

CONFIG = Path(os.environ.get("LAKEFEED_CONFIG") or Path(__file__).with_name("lakefeed.yaml")).absolute()
COMMAND = shlex.split(os.environ.get("LAKEFEED_COMMAND", "lakefeed"))
RETRY_DELAY = timedelta(seconds=float(os.environ.get("LAKEFEED_RETRY_SECONDS", 300)))
RETRIES = int(os.environ.get("LAKEFEED_RETRIES", 72))
NOT_READY = 75


class NotReady(Exception):
    pass


class TextLoader(yaml.SafeLoader):
    """Keeps scalars as text, as lakefeed does. YAML would read 1:30 as a number, and a table named `no` as false."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def expanded(text: str) -> str:
    """Only the settings that are used here are expanded, so parsing the DAG needs none of the secrets."""

    def value(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise ValueError(f"{CONFIG} uses the variable {match[1]}. Set it for Airflow's DAG processor too.")
        return found

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)


settings = yaml.load(CONFIG.read_bytes(), TextLoader)
ZONE = expanded(settings.get("timezone") or "UTC")
HOUR, MINUTE = map(int, expanded((settings.get("merge") or {}).get("at", "00:15")).split(":")[:2])
LAKE = expanded(settings["lake"]).rstrip("/")
if "://" not in LAKE.removeprefix("file://"):
    LAKE = (CONFIG.parent / Path(LAKE.removeprefix("file://")).expanduser()).resolve().as_uri()


def lakefeed(*arguments: str) -> list[dict]:
    done = subprocess.run([*COMMAND, *arguments, "--json", f"--config={CONFIG}"], capture_output=True, text=True)
    print(done.stdout, done.stderr, sep="\n")
    last_line = done.stderr.strip().rpartition("\n")[2]
    if done.returncode == NOT_READY:
        raise NotReady(last_line)
    if done.returncode:  # this exception ends the retries
        raise AirflowFailException(f"lakefeed exited with {done.returncode}: {last_line}")
    return json.loads(done.stdout)


def day_of_run(context: dict) -> date:
    """The day before the run's own, so that a retry or a rerun means the same day."""
    if chosen := context["params"]["day"]:
        return date.fromisoformat(chosen)
    run = context["dag_run"]
    return (run.logical_date or run.run_after).astimezone(ZoneInfo(ZONE)).date() - timedelta(1)


def merge(table: str, asset: Asset) -> None:
    context = get_current_context()
    run = lakefeed("merge", f"--table={table}", f"--date={day_of_run(context)}")[-1]
    facts = ("day", "state", "rows", "inserted", "updated", "deleted")
    context["outlet_events"][asset].extra = {name: run[name] for name in facts}


# catchup is off because lakefeed catches up on missed days itself, in order.
shared = {"start_date": datetime(2020, 1, 1, tzinfo=UTC), "catchup": False, "max_active_runs": 1, "tags": ["lakefeed"]}

with DAG(
    "lakefeed_merge",
    schedule=CronTriggerTimetable(f"{MINUTE} {HOUR} * * *", timezone=ZONE),
    params={"day": Param(None, type=["null", "string"], format="date", description="Default: the day before the run")},
    max_active_tasks=4,  # each may use `merge.memory`
    **shared,
):
    for name in settings["tables"]:
        merged = Asset(f"lakefeed.merged.{name}", uri=f"{LAKE}/merged/{name}")
        options = {"outlets": [merged], "retries": RETRIES, "retry_delay": RETRY_DELAY}
        task(merge, task_id=name.replace("$", "-S-"), **options)(name, merged)

with DAG("lakefeed_compact", schedule=CronTriggerTimetable("45 * * * *", timezone=ZONE), **shared):
    task(lakefeed, task_id="compact", retries=0)("compact")
