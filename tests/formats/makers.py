"""Captures of the corpus, written again by the makers' own converters and serializers.

`python -m tests.formats.makers` renews samples/, so that the quick tests need no JVM and no download.
"""

import base64
import copy
import json
import lzma
import os
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.formats.registries import Apicurio, Confluent, Glue
from tests.servers import packages
from tests.support.corpus import Case

SAMPLES = Path(__file__).parent / "samples"
DUMMY_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}

_AVRO = "io.apicurio.registry.utils.converter.AvroConverter"
_JSON = "io.apicurio.registry.utils.converter.ExtJsonConverter"
_GLUE = "com.amazonaws.services.schemaregistry.kafkaconnect.AWSKafkaAvroConverter"


class Form(NamedTuple):
    maker: str
    converter: str
    settings: dict
    ids: str | None = None  # what `schema_registry.ids` must be, where the records do not say it
    api: str = "v2"


def _apicurio(**settings):
    return {f"apicurio.registry.{name.replace('__', '.').replace('_', '-')}": own for name, own in settings.items()}


_IN_PREFIX, _FOUR_BYTES = _apicurio(headers__enabled="false"), _apicurio(as_confluent="true")
_CONTENT_IDS, _REFERENCES = _apicurio(use_id="contentId"), _apicurio(dereference_schema="false")
FORMS = {
    "apicurio-headers": Form("apicurio2", _AVRO, {}),
    "apicurio-content-headers": Form("apicurio2", _AVRO, _CONTENT_IDS | _REFERENCES, api="v3"),
    "apicurio-8-bytes": Form("apicurio2", _AVRO, _IN_PREFIX | _REFERENCES, "global"),
    "apicurio-as-confluent": Form("apicurio2", _AVRO, _IN_PREFIX | _FOUR_BYTES, "global"),
    "apicurio-as-3": Form("apicurio2", _AVRO, _IN_PREFIX | _FOUR_BYTES | _CONTENT_IDS, "content", "v3"),
    "apicurio-json": Form("apicurio2", _JSON, {"replace.null.with.default": "false"}, "global"),
    "glue": Form("glue", _GLUE, {}),
    "glue-zlib": Form("glue", _GLUE, {"compression": "ZLIB"}),
    "avro-references": Form("confluent", "avro", {}),
    "avro-header": Form("confluent", "avro", {"in_header": True}),
    "json-schema": Form("confluent", "json", {}),
    "json-schema-numeric-header": Form("confluent", "json", {"numeric": True, "in_header": True}),
    "protobuf-optional": Form("confluent", "protobuf", {}),
    "protobuf-wrapper-header": Form("confluent", "protobuf", {"nulls": "wrapper", "in_header": True}),
    "protobuf-default": Form("confluent", "protobuf", {"nulls": None}),
}
SAMPLED = "mysql-types"


def registry_for(form, schemas=()):
    return {"apicurio2": Apicurio, "glue": Glue, "confluent": Confluent}[form.maker](schemas)


def settings_for(form, registry):
    """The config's `schema_registry`."""
    if form.maker == "glue":
        return {"glue": {"region": "us-east-1", "endpoint": registry.url}}
    if form.maker == "confluent":
        return {"url": registry.url}
    return {"url": f"{registry.url}/apis/registry/{form.api}"} | ({"ids": form.ids} if form.ids else {})


_case = cache(Case)


def capture(name, form):
    """Without the tables that the form cannot hold: for their columns' names, or for null items of arrays."""
    case = copy.copy(_case(name))
    left_out = {"odd_names", "arrays"} if form.converter == "protobuf" else {"odd_names"}
    case.tables = {table: spec for table, spec in case.tables.items() if table not in left_out}
    case.records = [record for record in case.records if record.topic.rpartition(".")[2] not in left_out]
    return case


@cache
def convert(pairs):
    """For each form and case: the registry's schemas, and each record's key, value and headers. One maker has all."""
    maker = FORMS[pairs[0][0]].maker
    with ExitStack() as stack:
        jobs = [(name, case, stack.enter_context(registry_for(FORMS[name]))) for name, case in pairs]
        results = map(_by_confluent, jobs) if maker == "confluent" else _by_converters(maker, jobs)
        return {
            (name, case): {"records": records, "schemas": registry.schemas}
            for (name, case, registry), records in zip(jobs, results, strict=True)
        }


def converted(name, case, among):
    """One JVM converts all the pairs of form and case in `among` that are of this form's maker."""
    maker = FORMS[name].maker
    pairs = [(name, case)] if maker == "confluent" else [pair for pair in among if FORMS[pair[0]].maker == maker]
    return convert(tuple(pairs))[name, case]


@cache
def samples():
    """By form, as `convert` gives them for the case SAMPLED."""
    return json.loads(lzma.decompress((SAMPLES / f"{SAMPLED}.json.xz").read_bytes()))


def records_of(written, case):
    def decoded(text):
        return None if text is None else base64.b64decode(text)

    return [
        own._replace(
            key=decoded(key), value=decoded(value), headers=(*own.headers, *((n, decoded(v)) for n, v in more))
        )
        for own, (key, value, more) in zip(case.records, written["records"], strict=True)
    ]


def _by_confluent(job):
    from tests.formats import confluent_forms

    name, case, registry = job
    form = FORMS[name]
    records = confluent_forms.convert(capture(case, form).records, registry.url, form.converter, **form.settings)
    if name == "protobuf-optional":  # The real registry answers with text. Others give back what was registered.
        for own in registry.schemas:
            own["schema"] = confluent_forms.as_text(own["schema"])
    return records


def _by_converters(maker, jobs):
    def described(name, case, registry):
        form = FORMS[name]
        records = [[own.topic, _text(own.key), _text(own.value)] for own in capture(case, form).records]
        return {"class": form.converter, "settings": form.settings | _wiring(form, registry), "records": records}

    with tempfile.TemporaryDirectory() as folder:
        given, written = Path(folder, "jobs.json"), Path(folder, "records.json")
        given.write_text(json.dumps([described(*job) for job in jobs]))
        java = [packages.java(), "-XX:TieredStopAtLevel=1", "-cp", f"{packages.jars(f'{maker}-converters')}/*"]
        packages.run(*java, Path(__file__).parent / "Convert.java", given, written, env=os.environ | DUMMY_KEYS)
        return json.loads(written.read_text())


def _wiring(form, registry):
    if form.maker == "glue":
        return {"region": "us-east-1", "endpoint": registry.url, "avroRecordType": "GENERIC_RECORD"}
    for artifact in ("earlier", "its copy"):  # From here on, a schema's global id is not its content id.
        registry.add(artifact, '"string"')
    return _apicurio(url=f"{registry.url}/apis/registry/v2", auto_register="true")


def _text(message):
    return None if message is None else message.decode()


if __name__ == "__main__":
    made = {name: converted(name, SAMPLED, [(own, SAMPLED) for own in FORMS]) for name in FORMS}
    (SAMPLES / f"{SAMPLED}.json.xz").write_bytes(lzma.compress(json.dumps(made).encode()))
