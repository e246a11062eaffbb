from tests.support.direct import Direct


def lake_with(folder, columns=None, after="", **settings):
    """The folder's lake, under a `ddl` file with these columns after `id`, and the statements in `after`."""
    if columns:
        (folder / "items.sql").write_text(f"CREATE TABLE items (id int PRIMARY KEY, {columns}); {after}")
        settings["ddl"] = folder / "items.sql"
    return Direct(folder, settings)


def column(lake, name):
    """Its values by id, which the live and the merged table must agree on."""
    live = lake.live()
    lake.merge()
    assert live == lake.merged()
    return {id: row[name] for id, row in live.items()}
