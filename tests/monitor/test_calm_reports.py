"""One cause is said once, wherever it is reported."""

import io
import threading
from contextlib import closing

import lakefeed
from lakefeed.errors import TableStopped
from lakefeed.lake.heal_journal import HealEntry, HealJournal
from lakefeed.lake.notes import TableNotes
from lakefeed.monitor.runner import Monitor
from lakefeed.monitor.web.page import render_page
from tests.monitor.watching import DAY, Receiver, found, status, watched
from tests.support.rig import Record


def page(rig):
    return render_page(rig.config, lakefeed.open(rig.path).status())


def test_tables_that_fail_alike_share_one_cause_and_fix(rig, hook):
    partial, keyless = ["p1", "p2", "p3"], ["k1", "k2", "k3"]
    for name in partial:
        stream = watched(rig, name, settings={"snapshot": "required"})
    for name in keyless:
        rig.table(name, topics=[name])
        rig.send([stream.update(id=1, name="a")._replace(topic=name, key=None)])
    error = rig.run("ingest", "--drain", "--log-level", "warning", status=1).err
    assert len(error.splitlines()) == 1 and error.startswith("error: k1, k2, k3: ")
    error = rig.run("merge", "--table", ",".join(partial), status=75).err
    assert len(error.splitlines()) == 1 and error.startswith("p1, p2, p3: ") and "lakefeed snapshot <table>" in error

    stop = status(rig, "k1")
    fix = stop["fix"].replace("k1", "<table>")
    text = rig.run("status").out
    assert text.count(fix) == text.count("lakefeed snapshot") == 1 and "6 tables: 3 stopped, 3 waiting." in text
    assert page(rig).count('<p class="fix">') == 2 and page(rig).count('<tr class="why">') >= 6
    with closing(Receiver()) as slack:
        rig.configure(monitor={"webhooks": [hook.url, {"url": slack.url, "format": "slack"}]})
        found(rig)
        assert [len(message["text"].splitlines()) for message in slack.take()] == [3]
    [message] = hook.take()
    assert [(cause["tables"], cause["fix"]) for cause in message["causes"]] == [(keyless, fix)]
    assert len(message["findings"]) == 3


def test_a_stopped_table_misses_its_merge_without_a_second_finding(rig, time):
    watched(rig)
    rig.run("ingest", "--drain")
    rig.configure(monitor={"tables": {"items": {"skip": ["compaction"]}}})
    found(rig)
    time.advance(2 * DAY)
    assert found(rig) == {("items", "merge", "late")}
    TableNotes(rig.store, "items").record_stop(TableStopped("It stopped.", "Mend it."))
    assert [finding["probe"] for finding in status(rig)["findings"]] == ["ingest"]
    assert found(rig) == {("items", "ingest", "failed")}


def test_a_table_that_began_today_does_not_wait_for_yesterday(rig, time):
    stream = watched(rig, rows=0, settings={"snapshot": "required"})
    rig.run("merge", "--date", "yesterday", status=75)
    rig.send(stream.snapshot([{"id": id, "name": "x"} for id in (1, 2)]))
    rig.run("ingest", "--drain")
    assert (status(rig)["state"], status(rig)["merges"][-1]["state"]) == ("ok", "waiting")


def test_a_failed_merge_of_yesterday_is_no_finding_once_the_table_has_begun_today(rig, time):
    stream = watched(rig, rows=0, settings={"snapshot": "required"})
    rig.run("merge", "--date", "yesterday", status=75)
    notes = TableNotes(rig.store, "items")
    run = notes.runs()[-1]
    run.state = "failed"
    notes.record_run(run)
    assert status(rig)["state"] == "failed"
    rig.send(stream.snapshot([{"id": id, "name": "x"} for id in (1, 2)]))
    rig.run("ingest", "--drain")
    assert (status(rig)["state"], status(rig)["merges"][-1]["state"]) == ("ok", "failed")


def test_a_dry_run_does_not_say_that_it_succeeded(rig):
    watched(rig, "one"), watched(rig, "two")
    rig.run("ingest", "--drain")
    result = rig.run("merge", "--dry-run")
    assert "succeeded" not in result.out and result.err == "Dry run: nothing was published.\n"
    assert [run["state"] for run in rig.run("merge", "--dry-run", "--json").json] == ["planned"] * 2


def test_several_tables_are_reset_and_dropped_with_one_question(rig, monkeypatch):
    for name in ("one", "two", "kept"):
        watched(rig, name)
    rig.run("ingest", "--drain")

    def answering(answer, *arguments, status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        result = rig.run(*arguments, status=status)
        return result.out + result.err

    def with_rows():
        return {name for name in rig.config.tables if rig.raw(name).files()}

    answering("y\n", "drop", "one", "misspelt", status=2)
    answering("n\n", "drop", "one", "two", status=1)
    answering("y\n", "reset", status=2)
    assert with_rows() == {"one", "two", "kept"}
    assert answering("y\n", "reset", "one", "--table", "two").count("Reset these 2 tables?") == 1
    assert with_rows() == {"kept"}
    rig.run("ingest", "--drain")
    assert "Remove one, two from the config" in answering("y\n", "drop", "--table", "one,two")
    assert with_rows() == {"kept"}


def test_new_topics_of_a_known_connector_are_shown(rig):
    stream = watched(rig)
    new = stream.topic.replace("items", "invoices")
    rig.send([Record(topic, b"{}", b"{}") for topic in (new, "stranger.public.people")])
    assert list(rig.run("status", "--json").json["unread_topics"].values()) == [[new]]
    for text in (rig.run("status").out, page(rig)):
        assert new in text and "lakefeed init" in text and "stranger" not in text


def test_what_heal_did_and_what_it_left_are_reported_once(rig, time, hook, down):
    for name in ("one", "two"):
        watched(rig, name, settings={"source": f"mysql://{down}/shop/{name}", "heal": True})
    rig.configure(monitor={"webhooks": [hook.url], "counts": "off", "source_to_lake": "off"})
    config = rig.config

    def record(table, state, action, cause, **more):
        time.advance(1000)
        entry = HealEntry(table, state, action, cause, started_ms=time.now(), finished_ms=time.now(), **more)
        HealJournal(rig.store, table).record(entry)

    def announced():
        with closing(Monitor(config, config.select(None), threading.Event())) as monitor:
            monitor.run_round()
        return hook.take()

    for name in ("one", "two"):
        record(name, "healed", "load", f"{name} has no history.", done="Loaded 3 rows.")
    hook.status = 500
    assert not announced()
    hook.status = 200
    [message] = announced()
    assert (message["event"], message["tables"], len(message["heals"])) == ("healed", ["one", "two"], 2)
    assert not announced()
    assert "one, two: <table> has no history. Remedy: Loaded 3 rows." in rig.run("status").out
    assert "has no history. Remedy: Loaded 3 rows." in page(rig)

    TableNotes(rig.store, "one").record_stop(TableStopped("Offsets were lost.", "Repair it."))
    announced()
    record("one", "left", "repair", "Offsets were lost.", problem="Half of the rows differ.", fix="Check `source`.")
    [message] = announced()
    assert (message["title"], message["causes"][0]["fix"]) == ("Healing needs a person", "Check `source`.")
    text = rig.run("status").out
    assert text.count("Offsets were lost.") == 1 and "Half of the rows differ." in text

    TableNotes(rig.store, "one").clear_stop()
    record("one", "healed", "none", "Offsets were lost.")
    assert {message["event"] for message in announced()} == {"cleared"}
