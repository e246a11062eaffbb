"""The list under `catalogs`, as people get it right and wrong."""

import pytest

from lakefeed.config import load_config
from lakefeed.errors import UsageError


def load(folder, text):
    path = folder / "lakefeed.yaml"
    path.write_text(f"lake: lake\ntables: {{t: {{topics: t}}}}\n{text}\n")
    return load_config(path)


@pytest.mark.parametrize("entry", ["- glue", "- glue:", "- glue: {}", "- glue: {region: '${NO_SUCH_VARIABLE:-}'}"])
def test_glue_needs_no_settings(tmp_path, entry):
    [catalog] = load(tmp_path, f"catalogs:\n{entry}").catalogs
    assert catalog.glue.region is None


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("catalogs: {glue: {region: eu-west-1}}", "start each catalog with a dash"),
        ("catalogs: glue", "start each catalog with a dash"),
        ("catalogs: [athena]", "its kind and its settings"),
        ("catalogs: [{gleu: {}}]", "Did you mean glue"),
        ("catalogs: [{glue: {regoin: eu-west-1}}]", "Did you mean region"),
        ("catalogs: [{glue: {region: Ireland}}]", "such as eu-west-1"),
        ("catalogs: [{glue: {endpoint_url: 'localhost:5000'}}]", "https://host"),
        ("catalogs:\n- glue:\n  region: eu-west-1", "indent the settings"),
        ("catalogs: [unity]", "unity.url: is missing"),
        ("catalogs: [glue, {glue: {}}]", "same catalog twice"),
        ("catalogs: [glue, {iceberg: {type: glue}}]", "`glue` would .*lakefeed.suffix"),
        ("metastore: thrift://a,thrift://b:9083\ncatalogs: [{iceberg: {uri: 'thrift://b'}}]", "`metastore` would"),
        ("catalogs: [{unity: {url: 'http://u', catalog: c}}, {iceberg: {uri: 'http://u/api'}}]", "name one server"),
    ],
)
def test_a_mistake_is_explained(tmp_path, text, advice):
    with pytest.raises(UsageError, match=advice):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "other",
    [
        "{glue: {region: us-gov-west-1}}",
        "{iceberg: {type: glue, lakefeed.suffix: _iceberg}}",
        "{iceberg: {type: glue, glue.region: us-east-1}}",
    ],
)
def test_catalogs_whose_names_cannot_meet_may_stand_side_by_side(tmp_path, other):
    assert len(load(tmp_path, f"catalogs: [{{glue: {{region: eu-west-1}}}}, {other}]").catalogs) == 2
