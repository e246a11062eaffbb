"""The last look at the suspects: the values of both sides, column by column."""

import duckdb

from lakefeed.model.verify_report import Difference
from lakefeed.relational.verify.pairing import ColumnPairing
from lakefeed.relational.verify.suspects import SuspectKeys
from lakefeed.table.access.comparison import Findings
from lakefeed.table.model import CurrentRows


class Verdict:
    """Keeps the suspects that still differ in the table `verdict`, with `_certain` set in two cases.

    1. The suspect was confirmed, and the lake has had no change of the row since.
    2. The lake lacks a large value that the source already had before ingest caught up. A row that keeps changing is
       otherwise right once its last event is in, but the event of an update may leave a large value out.
    """

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        pairing: ColumnPairing,
        suspects: SuspectKeys,
        lake: CurrentRows,
        *,
        shard: str,
        source_rows: str,
        at_rest: bool,
        caught_up: bool,
    ) -> None:
        self._db, self._pairing, self._shard = db, pairing, shard
        key = ", ".join(f"suspect.{name}" for name in pairing.key_names.split(", "))
        certain = "_confirmed" if at_rest else "_confirmed AND ours._digest IS NOT DISTINCT FROM suspect._lake"
        if caught_up and lake.raw.state.partial:
            lacks_large_value = f"list_has_any(_large, {pairing.large_values('theirs', unlike='ours')})"
            certain += f" OR ours._digest IS NOT NULL AND coalesce({lacks_large_value}, false)"
        db.execute(f"""
            CREATE OR REPLACE TABLE verdict AS SELECT * FROM (
                SELECT {key}, ours._digest AS _lake, ({certain}) AS _certain,
                    CASE WHEN ours._digest IS NULL THEN 'missing' WHEN theirs._digest IS NULL THEN 'extra'
                        ELSE 'changed' END AS _kind,
                    CASE WHEN _kind = 'changed' THEN {pairing.differing_columns("ours", "theirs")} END AS _columns
                FROM {suspects.table} AS suspect
                LEFT JOIN ({pairing.lake_rows(lake.rows(), shard, among=suspects.table)}) AS ours
                    ON {pairing.same_key("suspect", "ours")}
                LEFT JOIN {source_rows} AS theirs ON {pairing.same_key("suspect", "theirs")}
                WHERE ours._digest IS NOT NULL OR theirs._digest IS NOT NULL
            ) WHERE _kind <> 'changed' OR len(_columns) > 0
        """)
        kinds = "SELECT CASE WHEN _certain THEN _kind ELSE 'unsure' END, count(*) FROM verdict GROUP BY ALL"
        self._counts: dict[str, int] = dict(db.sql(kinds).fetchall())
        self._unsure = self._counts.pop("unsure", 0)
        self.found, self.missing = sum(self._counts.values()), self._counts.get("missing", 0)

    def findings(self, limit: int, name_shard: bool) -> Findings:
        unsure_columns = "SELECT DISTINCT unnest(_columns) FROM verdict WHERE NOT _certain ORDER BY 1"
        return Findings(
            missing=self.missing,
            extra=self._counts.get("extra", 0),
            changed=self._counts.get("changed", 0),
            differences=self._differences(limit, self._shard if name_shard else None),
            unsure=self._unsure,
            unsure_columns=[name for (name,) in self._db.sql(unsure_columns).fetchall()],
        )

    def keys_to_correct(self, with_busy: bool) -> str | None:
        """A relation of the keys, or None if there is none."""
        if with_busy and self._unsure:
            return "verdict"
        return "(SELECT * FROM verdict WHERE _certain)" if self.found else None

    def count_mended(self, corrected: str) -> int:
        """How many differences are gone, given a table of the lake's digests after the corrections."""
        same_key = self._pairing.same_key("verdict", "now")
        has_changed = f"EXISTS (FROM {corrected} AS now WHERE {same_key} AND now._digest IS DISTINCT FROM _lake)"
        [(rows,)] = self._db.sql(f"SELECT count(*) FROM verdict WHERE _certain AND {has_changed}").fetchall()
        return int(rows)

    def _differences(self, limit: int, shard: str | None) -> list[Difference]:
        pairing, differences = self._pairing, []
        query = f"SELECT _kind, _columns, {pairing.key_texts('verdict')} FROM verdict WHERE _certain"
        for kind, columns, *texts in self._db.sql(f"{query} ORDER BY {pairing.key_names} LIMIT {limit}").fetchall():
            key = {pair.lake.name: text for pair, text in zip(pairing.key, texts, strict=True)}
            differences.append(Difference(kind, key, columns or [], shard))
        return differences
