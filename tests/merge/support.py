from tests.support.events import Stream, ms


def at(stream, moment):
    """The stream, set so that its next change is stamped at the moment."""
    stream.now = ms(moment) - 10
    return stream


def items(rig, stream=None, **settings):
    stream = stream or Stream()
    rig.create_topic(stream.topic, stream.partitions)
    rig.table(stream.table, **{"topics": [stream.topic], "snapshot": "none"} | settings)
    return stream


def ingest(rig, *records):
    rig.send(records)
    rig.run("ingest", "--drain")


def names(rows):
    return {id: row["name"] for id, row in rows.items()}
