from lakefeed.model.causes import SharedCause, shared_causes

NAMES = [f"t{number:03}" for number in range(300)]


def test_a_cause_that_names_its_table_is_said_once():
    [shared] = shared_causes((name, f"db.public.{name} lacks rows.", f"Run `snapshot {name}`.") for name in NAMES)
    assert shared == SharedCause("db.public.<table> lacks rows.", "Run `snapshot <table>`.", NAMES)
    assert shared.heading == "300 tables" and shared.further_lines() == [f"Tables: {', '.join(NAMES)}"]
    assert shared.further_lines(2) == ["Tables: t000, t001 and 298 more"]


def test_the_command_for_a_few_tables_names_them_all():
    [shared] = shared_causes((name, "It failed.", f"Run `merge --table {name}`.") for name in ("x", "y"))
    assert shared.fix == "Run `merge --table x,y`."


def test_one_table_keeps_its_own_words():
    assert shared_causes([("a", "a is a table.", "Mend a.")] * 2) == [SharedCause("a is a table.", "Mend a.", ["a"])]


def test_a_table_may_be_named_like_a_word_of_the_cause():
    [shared] = shared_causes((name, "The source is down.", "See the log.") for name in ("source", "log", "a.b+"))
    assert (shared.cause, shared.fix, len(shared.tables)) == ("The source is down.", "See the log.", 3)


def test_what_differs_between_tables_is_kept():
    counts = {"a": "1 unread record", "b": "1,200 unread records", "c": "7 unread records"}
    [shared] = shared_causes(
        (name, f"Kafka holds {count} of {name}.", f"Read {name}.") for name, count in counts.items()
    )
    assert (shared.heading, shared.cause, shared.fix) == ("a", "Kafka holds 1 unread record of a.", "Read <table>.")
    assert shared.further_lines() == ["Likewise: b (1,200 unread), c (7 unread)"]


def test_each_cause_keeps_its_own_fix():
    statements = [(name, "A value does not fit.", f"Set the type of c{at % 2}.") for at, name in enumerate(NAMES)]
    assert [(shared.fix, shared.tables) for shared in shared_causes(statements)] == [
        ("Set the type of c0.", NAMES[0::2]),
        ("Set the type of c1.", NAMES[1::2]),
    ]


def test_other_causes_with_the_same_fix_stay_apart():
    causes = ["The disk is full.", "No route leads to the database.", "A file was damaged by something."]
    assert [shared.cause for shared in shared_causes(zip("xyz", causes, ["See the log."] * 3, strict=True))] == causes
