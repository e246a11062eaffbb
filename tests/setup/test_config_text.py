"""Setting one key of a config as text."""

import pytest
import yaml

from lakefeed.setup.config_text import with_value

LAYOUTS = [
    "init:",
    "init: null",
    "init: {}",
    "init: {shards: 'false'}",
    "init: {topics: old, shards: 'false'}",
    "init:\n    shards: 'false'",
    "init:\n  topics:\n  - old\n  - older",
    "init:\n  topics:\n    - old\n  shards: 'false'",
    "init:\n  topics: >-\n    old\n  shards: 'false'",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_key_is_set_in_any_layout_and_the_rest_stays(layout):
    rest = "\n# mine\nlake: here\n"
    edited = with_value(layout + rest, ("init", "topics"), [r"^a\.(b|c)$", "it's"])
    others = yaml.safe_load(layout)["init"] or {}
    assert yaml.safe_load(edited) == {"init": others | {"topics": [r"^a\.(b|c)$", "it's"]}, "lake": "here"}
    assert edited.endswith(rest)
