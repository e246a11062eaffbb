"""What the settings of a registry's converter lose, or leave in doubt."""

from collections.abc import Iterator

from lakefeed.config.registry import Registry
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.debezium.decoding.defaults_for_null import CONFLUENT_KEEPS_NULLS, JSON_KEEPS_NULLS, is_never_null
from lakefeed.debezium.decoding.doubts import refuse_doubts
from lakefeed.errors import TableStopped
from lakefeed.transforms.mask import DROPPED, Mask


def setting_that_keeps_nulls(facts: TableFacts) -> tuple[str, str] | None:
    """None for the Avro converters of Apicurio 2.x and of AWS Glue, which have none."""
    sample = next((sample for sample in facts.samples if sample.id_kind), None)
    if sample is None or (sample.id_kind == "long" and sample.encoding not in ("Avro", "Protobuf")):
        return JSON_KEEPS_NULLS
    is_confluents = sample.id_kind in ("short", "guid") and "apicurio" not in (facts.setting("value.converter") or "")
    return CONFLUENT_KEEPS_NULLS if is_confluents else None


def may_hold_null(facts: TableFacts, field: str) -> bool:
    """In the lake, as far as the table's settings say."""
    table = facts.table
    return not is_never_null(field, table.never_null, table.debezium) and Mask(table).how(field) != DROPPED


def converter_findings(facts: TableFacts) -> Iterator[CheckFinding]:
    protobuf = [sample for sample in facts.samples if sample.encoding == "Protobuf"]

    def null_matters(field: str) -> bool:
        column = facts.in_database(field)
        return (column is None or column.nullable) and may_hold_null(facts, field)

    try:
        for sample in protobuf:
            refuse_doubts(sample.doubts, facts.table.debezium, null_matters)
    except TableStopped as stop:
        yield facts.found("failed", "protobuf", stop.cause, stop.fix)
        return
    if protobuf and (arrays := [name for name, own in facts.declared.items() if own.type.item and null_matters(name)]):
        cause = f"In Protobuf, NULL is an empty array, so the first of either in {listed(arrays)} stops the table."
        yield facts.found("warning", "protobuf", cause, "Use Avro or JSON, or make the columns NOT NULL.")


def id_findings(facts: TableFacts, registry: Registry | None) -> Iterator[CheckFinding]:
    if not (registry and registry.is_apicurio and any(own.id_kind in ("short", "long") for own in facts.samples)):
        return
    configured = registry.ids
    used = (facts.setting("value.converter.apicurio.registry.use-id") or "").removesuffix("id")
    if "extjson" in (facts.setting("value.converter") or ""):
        used = ""  # That converter ignores the setting.
    if used and configured and used != configured:
        cause = f"The converter writes {used} ids, and `schema_registry.ids` is {configured}."
        yield facts.found("failed", "schema-ids", cause, f"Set it to {used}, and load the table anew.")
    elif not configured:
        cause = "Its records do not say which kind of Apicurio's ids they carry. One that fits as both stops the table."
        yield facts.found(
            "warning", "schema-ids", cause, f"Set `schema_registry.ids` to {used or 'global or content'}."
        )
