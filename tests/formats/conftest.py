from contextlib import ExitStack

import pytest

from tests.formats.makers import DUMMY_KEYS, FORMS, SAMPLED, capture, records_of, registry_for, samples, settings_for


@pytest.fixture(autouse=True)
def dummy_keys(monkeypatch):
    for name, value in DUMMY_KEYS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def written():
    """Gives a capture as a form has it, with its registry running. `settings` is the config's `schema_registry`."""
    with ExitStack() as stack:

        def case_in(name, captured=SAMPLED, converted=None):
            form, converted = FORMS[name], converted or samples()[name]
            case = capture(captured, form)
            case.records = records_of(converted, case)
            case.server = stack.enter_context(registry_for(form, converted["schemas"]))
            case.settings = settings_for(form, case.server)
            return case

        yield case_in
