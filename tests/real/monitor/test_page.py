from contextlib import closing

import httpx

from lakefeed.errors import TableStopped
from lakefeed.lake.notes import TableNotes
from lakefeed.monitor.web.server import serve
from tests.monitor.watching import MINUTE, Clock, found, watched
from tests.real.monitor.browser import Browser
from tests.support.rig import Record, eventually

MARKUP = "<i id='cause'>x</i> & `</code><u>y</u>`"


def text(element):
    return " ".join("".join(element.itertext()).split())


def test_the_page_in_a_browser(rig, monkeypatch):
    time = Clock(monkeypatch)
    orders, flawed, mistyped = (watched(rig, name) for name in ("orders", "flawed", "mistyped"))
    watched(rig, "halted")
    rig.table("unborn", topics=["^<b>shop</b>"])
    rig.send([orders.insert(id=424242, name="private"), mistyped.insert(id="private", name="x")])
    rig.send([Record(flawed.topic, b'{"id":"private"}', b"private")])
    for number in range(3):
        rig.send([orders.insert(id=10 + 10 * number + more, name="private") for more in range(1 + 3 * number)])
        found(rig)
        rig.run("ingest", "--drain")
        time.advance(5 * MINUTE)
    rig.run("merge", status=1)
    TableNotes(rig.store, "halted").record_stop(TableStopped(MARKUP, "Mend <s>it</s>."))

    with closing(serve("0", rig.config, rig.config.select(None))) as server:
        served = eventually(lambda: (reply := httpx.get(f"{server.url}/status.json", timeout=60)).is_success and reply)
        page, console = Browser(rig.folder).open(server.url)

    rows = {row.findtext("th"): row for row in page.findall(".//section[@id='tables']//tbody/tr[th]")}
    states = {name: text(row.find("td")) for name, row in rows.items()}
    assert states == {"halted": "stopped", "flawed": "failed", "mistyped": "failed", "unborn": "new", "orders": "ok"}
    assert states == {table["table"]: table["state"] for table in served.json()["tables"]}
    assert next(iter(rows)) == "halted", "the worst comes first"

    lag, throughput = (
        [float(point.split(",")[1]) for point in line.get("points").split()] for line in rows["orders"].iter("polyline")
    )
    assert lag[1] < lag[0] and len(throughput) == 2, "the lag rose from 4 to 7"
    assert [run.get("class") for run in rows["mistyped"].iter("a")] == ["failed"]
    assert "succeeded" in text(page.find(".//table[@id='merges-orders']"))
    assert "flawed" in (dead := text(page.find(".//details[@id='dead-letters']"))) and "lakefeed dlq" in dead
    findings = text(page.find(".//section[@id='findings']"))
    assert "lakefeed merge --table mistyped" in findings and "Mend <s>it</s>." in findings

    assert MARKUP.replace("`", "") in findings and "^<b>shop</b>" in text(page)
    assert not [element for element in page.iter() if element.tag in ("i", "u", "s", "script")]
    assert not any(value in text(page) + served.text for value in ("private", "424242"))
    addresses = {element.get(name) for element in page.iter() for name in ("href", "src")} - {None}
    assert {address for address in addresses if not address.startswith("#")} == {"status.json", "metrics", "data:,"}
    assert not console, "the page's policy blocked something that it tried to load"
