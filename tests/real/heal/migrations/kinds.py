"""The kinds of migration, with the statements that Rails, Django, Alembic and gh-ost send for them."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from tests.real.heal.migrations import column_types as types
from tests.real.heal.migrations.application import Column

SHAPES = ("plain", "partitioned", "log", "deferrable")
MOST_TABLES = 8


class Kind(NamedTuple):
    name: str
    apply: Callable  # takes the application and one of its tables
    fits: Callable  # takes the same
    on_mysql: bool


KINDS: dict[str, Kind] = {}


def kind(*conditions, on_mysql=True):
    def register(apply):
        def fits(app, table):
            return all(condition(app, table) for condition in conditions)

        KINDS[apply.__name__] = Kind(apply.__name__, apply, fits, on_mysql)
        return apply

    return register


def kinds_for(app):
    return [kind for kind in KINDS.values() if kind.on_mysql or not app.mysql]


def random_kinds(app):
    """Without end. Every kind comes once before any comes again."""
    while True:
        kinds = kinds_for(app)
        yield from app.chance.sample(kinds, len(kinds))


def shape_for(app, kind):
    return next(shape for shape in SHAPES if kind.fits(app, app.design(shape, "sketch")))


def migrate(app, kind, title):
    """Applies the kind to a table that it fits, which is made if there is none. Then the application goes on."""
    if len(app.tables) > MOST_TABLES and (spare := [table for table in app.tables if app.stands_alone(table)]):
        with app.recording(f"{title} drop_table, to make room", spare[0]):
            drop_table(app, spare[0])
    fitting = [table for table in app.tables if kind.fits(app, table)]
    table = app.chance.choice(fitting) if fitting else app.add_table(shape_for(app, kind))
    atomic = not app.mysql and app.chance.random() < 0.5  # as the frameworks do where DDL is transactional
    with app.recording(f"{title} {kind.name}", table), app.transaction() if atomic else nullcontext():
        kind.apply(app, table)
    if table in app.tables:
        app.carry_on(table)
    for other in app.chance.choices(app.tables, k=3) if app.tables else ():
        app.write(other)


# What a kind needs of its table


def keyed(app, table):
    return bool(table.key)


def keyless(app, table):
    return not table.key


def keyed_by_id(app, table):
    return table.key == [table.id] and not table.deferrable


def partitioned(app, table):
    return bool(table.partitions)


def unpartitioned(app, table):
    return not table.partitions


def alone(app, table):
    return app.stands_alone(table)


def columns_to_spare(app, table):
    return len(table.alterable) > 3


def having(choose):
    return lambda app, table: bool(choose(app, table))


def of_type(*wanted):
    return lambda app, table: [column for column in table.alterable if column.type in wanted]


def enums(app, table):
    return [column for column in table.alterable if column.type.labels]


def changes(targets):
    def possible(app, table):
        return [(column, type) for column in table.alterable for type in app.known(targets.get(column.type, []))]

    return possible


def defaultable(app, table):
    return [column for column in table.alterable if column.type.takes_default]


def foreign_keys(app, table):
    return [column for column in table.columns if column.parent]


# Steps


def add(app, table, column):
    place = app.chance.choice(["", " FIRST", f" AFTER {app.quoted(table.id)}"]) if app.mysql else ""
    app.alter(table, f"ADD COLUMN {app.definition(column)}{place}")
    table.columns.append(column)


def drop(app, table, column):
    app.alter(table, f"DROP COLUMN {app.quoted(column)}")
    table.columns.remove(column)


def rename(app, table, column, name):
    old, column.name = app.quoted(column), name
    if app.mysql and app.chance.random() < 0.5:
        app.alter(table, f"CHANGE {old} {app.definition(column)}")
    else:
        app.alter(table, f"RENAME COLUMN {old} TO {app.quoted(column)}")


def retype(app, table, column, type):
    name, had_default = app.quoted(column), column.default
    column.type, column.default = type, None
    if app.mysql:
        app.alter(table, f"MODIFY {app.definition(column)}")
    else:
        change = f"ALTER {name} TYPE {type.postgres} USING {name}::{type.postgres}"
        app.alter(table, *([f"ALTER {name} DROP DEFAULT"] if had_default else []), change)


def set_default(app, table, column, default):
    column.default = default
    if app.mysql and column.nullable and not default:  # After DROP DEFAULT, MySQL would demand a value.
        default = "NULL"
    app.alter(table, f"ALTER COLUMN {app.quoted(column)} " + (f"SET DEFAULT {default}" if default else "DROP DEFAULT"))


def set_nullable(app, table, column, nullable):
    name, column.nullable = app.quoted(column), nullable
    if not nullable:
        app.run(f"UPDATE {table.name} SET {name} = {column.type.value(app.chance)} WHERE {name} IS NULL")
    verb = "DROP" if nullable else "SET"
    app.alter(table, f"MODIFY {app.definition(column)}" if app.mysql else f"ALTER {name} {verb} NOT NULL")


def may_be_required(column):
    """Debezium itself fails on an unchanged large value of a NOT NULL column whose type has no placeholder."""
    return column.type is not types.FLOATS


def set_key(app, table, key):
    dropping = "DROP PRIMARY KEY" if app.mysql else f"DROP CONSTRAINT {table.key_name}"
    table.key, table.key_name = key, app.fresh("pk")
    plain_id = [f"MODIFY {app.definition(table.id)}"] if app.mysql else []  # without its AUTO_INCREMENT
    app.alter(table, *plain_id, dropping, f"ADD {app.key_clause(table)}")


def set_id(app, table, old, new):
    app.run(f"UPDATE {table.name} SET {app.quoted(table.id)} = {new} {app.where(table, old)}")


def copy_rows(app, table, columns, copy, copied_columns):
    app.run(f"INSERT INTO {copy.name} ({app.listed(copied_columns)}) SELECT {app.listed(columns)} FROM {table.name}")


def rename_tables(app, *pairs):
    if app.mysql:
        app.run("RENAME TABLE " + ", ".join(f"{old} TO {new}" for old, new in pairs))
    else:
        with app.transaction():
            app.run(*(f"ALTER TABLE {old} RENAME TO {new}" for old, new in pairs))


# Columns


@kind()
def add_column(app, table):
    add(app, table, app.new_column())


@kind()
def add_column_with_default(app, table):
    column = app.new_column(default=True)
    column.nullable = app.chance.random() < 0.5 or not may_be_required(column)
    add(app, table, column)


@kind()
def add_column_and_drop_its_default(app, table):
    """Django keeps defaults in the application."""
    add_column_with_default(app, table)
    set_default(app, table, table.columns[-1], None)


@kind(keyed)
def add_column_and_backfill(app, table):
    column = app.new_column()
    add(app, table, column)
    for batch in range(2):
        app.carry_on(table)
        value = column.type.value(app.chance)
        app.run(f"UPDATE {table.name} SET {app.quoted(column)} = {value} WHERE {app.quoted(table.id)} % 2 = {batch}")
    if may_be_required(column):
        set_nullable(app, table, column, False)


@kind()
def add_column_with_computed_default(app, table):
    computed = [(types.DATETIME, "CURRENT_TIMESTAMP(6)")]
    if not app.mysql:
        computed += [(types.UUID, "gen_random_uuid()"), (types.DOUBLE, "round(random() * 999)")]
    type, default = app.chance.choice(computed)
    add(app, table, Column(app.column_name(), type, app.chance.random() < 0.5, default))


@kind(having(of_type(types.INT)))
def add_generated_column(app, table):
    base = app.chance.choice(of_type(types.INT)(app, table))
    add(app, table, Column(app.column_name(), types.BIGINT, twice=base.name))


@kind(columns_to_spare)
def drop_column(app, table):
    drop(app, table, app.chance.choice(table.alterable + [column for column in table.columns if column.twice]))


@kind(columns_to_spare)
def drop_one_column_and_add_another(app, table):
    """The stream shows the same as for a rename."""
    column = app.chance.choice(table.alterable)
    drop(app, table, column)
    add(app, table, Column(app.column_name(), column.type))


@kind(columns_to_spare)
def drop_column_and_add_it_again(app, table):
    column = app.chance.choice(table.alterable)
    drop(app, table, column)
    app.carry_on(table)
    add(app, table, Column(column.name, column.type))


@kind(columns_to_spare)
def rename_column(app, table):
    rename(app, table, app.chance.choice(table.alterable), app.column_name())


@kind(keyed_by_id, alone, unpartitioned)
def rename_key_column(app, table):
    rename(app, table, table.id, app.fresh("id"))


@kind(keyed, having(changes(types.WIDER)))
def replace_column_by_a_wider_copy(app, table):
    """A change of type that takes no long lock."""
    column, type = app.chance.choice(changes(types.WIDER)(app, table))
    copy = Column(app.column_name(), type)
    add(app, table, copy)
    app.carry_on(table)
    app.run(f"UPDATE {table.name} SET {app.quoted(copy)} = {app.quoted(column)}")
    drop(app, table, column)
    rename(app, table, copy, column.name)


@kind(having(changes(types.WIDER)))
def widen_column(app, table):
    retype(app, table, *app.chance.choice(changes(types.WIDER)(app, table)))


@kind(having(changes(types.CONVERTED)))
def convert_column(app, table):
    retype(app, table, *app.chance.choice(changes(types.CONVERTED)(app, table)))


@kind(having(of_type(types.STRING)), on_mysql=False)
def rewrite_column_in_its_type(app, table):
    name = app.quoted(app.chance.choice(of_type(types.STRING)(app, table)))
    app.alter(table, f"ALTER {name} TYPE {types.STRING.postgres} USING upper({name})")


@kind(having(defaultable))
def change_default(app, table):
    column = app.chance.choice(defaultable(app, table))
    set_default(app, table, column, app.chance.choice([column.type.value(app.chance), None]))


@kind(keyed, columns_to_spare)
def change_nullability(app, table):
    column = app.chance.choice(table.alterable)
    set_nullable(app, table, column, not (column.nullable and may_be_required(column)))


@kind(keyed)
def update_every_row(app, table):
    column = app.chance.choice(table.values)
    app.run(f"UPDATE {table.name} SET {app.quoted(column)} = {app.value(column)}")


@kind(keyed, unpartitioned)
def rebuild_table(app, table):
    app.run(f"OPTIMIZE TABLE {table.name}" if app.mysql else f"CLUSTER {table.name} USING {table.key_name}")


# Enums


def set_labels(app, table, column, labels):
    """MySQL declares an enum's labels in its column. In PostgreSQL, all columns of the type have changed already."""
    old = column.type
    sharing = [column] if app.mysql else [c for other in app.tables for c in other.columns if c.type is old]
    new = types.enum(old.postgres, labels)
    for changed in sharing:
        changed.type = new
        if changed.default and changed.default.strip("'") not in labels:
            changed.default = f"'{labels[0]}'"
    if app.mysql:
        app.alter(table, f"MODIFY {app.definition(column)}")


@kind(having(enums))
def add_enum_label(app, table):
    column, label = app.chance.choice(enums(app, table)), app.fresh("label")
    if not app.mysql:
        app.run(f"ALTER TYPE {column.type.postgres} ADD VALUE '{label}' BEFORE '{column.type.labels[0]}'")
    set_labels(app, table, column, [label, *column.type.labels])


@kind(keyed, having(enums))
def rename_enum_label(app, table):
    column, new = app.chance.choice(enums(app, table)), app.fresh("label")
    name, labels, old = app.quoted(column), column.type.labels, app.chance.choice(column.type.labels)
    if app.mysql:
        set_labels(app, table, column, [*labels, new])
        app.run(f"UPDATE {table.name} SET {name} = '{new}' WHERE {name} = '{old}'")
    else:
        app.run(f"ALTER TYPE {column.type.postgres} RENAME VALUE '{old}' TO '{new}'")
    set_labels(app, table, column, [new if label == old else label for label in labels])


@kind(having(enums))
def turn_enum_into_string(app, table):
    retype(app, table, app.chance.choice(enums(app, table)), types.STRING)


# Keys


@kind(keyed, alone, unpartitioned, lambda app, table: table.id.type is types.INT)
def widen_key(app, table):
    retype(app, table, table.id, types.BIGINT)


@kind(keyed_by_id, alone)
def extend_key(app, table):
    tenant = Column(app.fresh("tenant"), types.SMALLINT, nullable=False, default="1")
    add(app, table, tenant)
    app.carry_on(table)
    set_key(app, table, [tenant, table.id])


@kind(keyed, alone, unpartitioned, lambda app, table: table.id in table.key)
def move_key_to_a_uuid(app, table):
    column = Column(app.fresh("uuid"), types.UUID)
    add(app, table, column)
    for id in app.ids(table):
        value = types.UUID.value(app.chance)
        app.execute(f"UPDATE {table.name} SET {app.quoted(column)} = {value} {app.where(table, id)}")
    set_nullable(app, table, column, False)
    app.carry_on(table)
    set_key(app, table, [column])


@kind(keyless)
def give_log_a_key(app, table):
    id = Column(app.fresh("id"), types.BIGINT, nullable=False)
    table.columns.append(id)
    table.id, table.key = id, [id]
    serial = "BIGINT NOT NULL AUTO_INCREMENT" if app.mysql else "BIGSERIAL"
    app.alter(table, f"ADD COLUMN {app.quoted(id)} {serial}", f"ADD {app.key_clause(table)}")
    table.last_id = max(app.ids(table), default=0)


@kind(keyed)
def update_key(app, table):
    set_id(app, table, *app.some_ids(table, 1), app.new_id(table))


@kind(keyed)
def swap_keys_through_a_third(app, table):
    (one, other), spare = app.some_ids(table, 2), app.new_id(table)
    with app.transaction():
        for old, new in ((one, spare), (other, one), (spare, other)):
            set_id(app, table, old, new)


@kind(lambda app, table: table.deferrable, on_mysql=False)
def swap_keys_in_one_statement(app, table):
    (one, other), id = app.some_ids(table, 2), app.quoted(table.id)
    app.run(f"UPDATE {table.name} SET {id} = {one + other} - {id} WHERE {id} IN ({one}, {other})")


# Large values, which PostgreSQL does not log unless they change


def store_large(app, table, type):
    """Returns the row's id. The value is random enough to stay large when it is compressed."""
    column, [id] = app.chance.choice(of_type(type)(app, table)), app.some_ids(table, 1)
    if type is types.FLOATS:
        value = "{" + ",".join(str(app.chance.random()) for _ in range(600)) + "}"
    else:
        value = app.chance.randbytes(3000).hex()
    app.run(f"UPDATE {table.name} SET {app.quoted(column)} = '{value}' {app.where(table, id)}")
    return id


def touch(app, table, id):
    column = app.chance.choice([c for c in table.values if c.type not in (types.TEXT, types.FLOATS)] or table.values)
    app.run(f"UPDATE {table.name} SET {app.quoted(column)} = {app.value(column)} {app.where(table, id)}")


@kind(keyed, having(of_type(types.TEXT)))
def update_beside_a_large_text(app, table):
    touch(app, table, store_large(app, table, types.TEXT))


@kind(keyed, having(of_type(types.TEXT)))
def update_key_beside_a_large_text(app, table):
    set_id(app, table, store_large(app, table, types.TEXT), app.new_id(table))


@kind(keyed, having(of_type(types.FLOATS)), on_mysql=False)
def update_beside_a_large_array(app, table):
    touch(app, table, store_large(app, table, types.FLOATS))


# Foreign keys, whose cascades MySQL does not log


def add_child(app, parent):
    others = [table for table in app.tables if table is not parent and table.key and not table.partitions]
    others = [table for table in others if app.stands_alone(table)]
    child = app.chance.choice(others) if others else app.add_table("plain")
    column = Column(app.fresh("parent_id"), parent.id.type, parent=parent, constraint=app.fresh("fk"))
    add(app, child, column)
    app.alter(
        child,
        f"ADD CONSTRAINT {column.constraint} FOREIGN KEY ({app.quoted(column)}) "
        f"REFERENCES {parent.name} ({app.quoted(parent.id)}) "
        f"ON DELETE {app.chance.choice(['CASCADE', 'SET NULL'])} ON UPDATE CASCADE",
    )
    return child, column


@kind(keyed_by_id, unpartitioned)
def cascade(app, table):
    """Deletes one parent of a new foreign key, and changes the key of another."""
    child, column = add_child(app, table)
    deleted, moved = parents = app.some_ids(table, 2)
    for number, id in enumerate(app.some_ids(child, 4)):
        app.run(f"UPDATE {child.name} SET {app.quoted(column)} = {parents[number % 2]} {app.where(child, id)}")
    app.run(f"DELETE FROM {table.name} {app.where(table, deleted)}")
    set_id(app, table, moved, app.new_id(table))


@kind(keyed_by_id, unpartitioned)
def remove_foreign_key(app, table):
    if not (links := [(child, column) for child in app.tables for column in foreign_keys(app, child)]):
        links = [add_child(app, table)]
    child, column = app.chance.choice(links)
    app.alter(child, f"DROP {'FOREIGN KEY' if app.mysql else 'CONSTRAINT'} {column.constraint}")
    drop(app, child, column)


# Tables


@kind()
def create_table(app, table):
    app.add_table(app.chance.choice(SHAPES), empty=app.chance.random() < 0.3)


@kind(alone)
def create_table_from_another(app, table):
    copy = table.copy(app.table_name(), app.fresh("pk"))
    copy.last_id = max([table.last_id, *app.ids(table)])
    app.create(copy)
    copy_rows(app, table, table.stored, copy, copy.stored)
    app.tables.append(copy)


@kind()
def rename_table(app, table):
    old, table.name = table.name, app.table_name()
    rename_tables(app, (old, table.name))


@kind(unpartitioned)
def archive_table_and_begin_anew(app, table):
    name = table.name
    rename_table(app, table)
    app.add_table("plain" if table.key else "log", name)


@kind(alone)
def drop_table(app, table):
    app.run(f"DROP TABLE {table.name}")
    app.tables.remove(table)


@kind(alone, unpartitioned)
def drop_table_and_create_it_again(app, table):
    """A migration is rolled back, edited and run again."""
    drop_table(app, table)
    app.add_table("plain" if table.key else "log", table.name)


@kind(alone)
def truncate(app, table):
    app.run(f"TRUNCATE TABLE {table.name}")


def build_shadow(app, table, name):
    """Fills an altered copy while the table is written to. The table's model becomes the copy's."""
    shadow = table.copy(name, app.fresh("pk"))
    origins = dict(zip(shadow.stored, table.stored, strict=True))
    app.create(shadow)
    alterations = [KINDS[name] for name in ("add_column_with_default", "drop_column", "rename_column", "widen_column")]
    app.chance.choice([kind for kind in alterations if kind.fits(app, shadow)]).apply(app, shadow)
    kept = [column for column in shadow.stored if column in origins]
    copy_rows(app, table, [origins[column] for column in kept], shadow, kept)
    app.carry_on(table)
    app.run(f"DELETE FROM {shadow.name}")  # This and the second copy stand for the tool's replay of those writes.
    copy_rows(app, table, [origins[column] for column in kept], shadow, kept)
    vars(table).update(vars(replace(shadow, name=table.name, last_id=table.last_id)))


@kind(keyed, alone, unpartitioned)
def swap_in_a_shadow_table(app, table):
    """As gh-ost and pt-online-schema-change do, and pg-osc on PostgreSQL."""
    patterns = [("_{}_gho", "_{}_del"), ("_{}_new", "_{}_old")] if app.mysql else [("pgosc_st_{}", "pgosc_op_{}")]
    shadow, old = (pattern.format(table.name) for pattern in app.chance.choice(patterns))
    build_shadow(app, table, shadow)
    rename_tables(app, (table.name, old), (shadow, table.name))
    app.carry_on(table)
    app.run(f"DROP TABLE {old}")


@kind(keyed, alone, unpartitioned)
def move_and_copy(app, table):
    """Alembic's batch mode."""
    shadow = f"_alembic_tmp_{table.name}"
    build_shadow(app, table, shadow)
    app.run(f"DROP TABLE {table.name}", f"ALTER TABLE {shadow} RENAME TO {table.name}")


# Partitions


def next_partition(table):
    number = max(table.partitions) + 1
    table.partitions[number] = f"{table.name}_p{number}"
    return number


def oldest_partition(app, table):
    """Its number. The table keeps another."""
    if len(table.partitions) == 1:
        add_partition(app, table)
    return min(table.partitions)


def create_like_a_partition(app, table, name):
    """An empty table that can change places with a partition."""
    if app.mysql:
        app.alter(table, "FORCE")  # No partition can be exchanged while it has columns that were added instantly.
        app.run(f"CREATE TABLE {name} LIKE {table.name}", f"ALTER TABLE {name} REMOVE PARTITIONING")
    else:
        app.run(f"CREATE TABLE {name} (LIKE {table.name} INCLUDING ALL)")


@kind(partitioned)
def add_partition(app, table):
    number = next_partition(table)
    clause = app.partition_clause(table, number)
    if app.mysql:
        app.alter(table, f"ADD PARTITION ({clause})")
    else:
        app.run(f"CREATE TABLE {table.partitions[number]} PARTITION OF {table.name} {clause}")
    app.insert(table, 3)


@kind(partitioned)
def attach_partition_with_rows(app, table):
    number = next_partition(table)
    name, clause = table.partitions[number], app.partition_clause(table, number)
    create_like_a_partition(app, table, name)
    loaded = replace(table, name=name, partitions={number: name})
    app.insert(loaded, 4)
    table.last_id = loaded.last_id
    if app.mysql:
        app.alter(table, f"ADD PARTITION ({clause})")
        app.alter(table, f"EXCHANGE PARTITION {name} WITH TABLE {name}")
        app.run(f"DROP TABLE {name}")
    else:
        app.alter(table, f"ATTACH PARTITION {name} {clause}")


@kind(partitioned)
def drop_partition(app, table):
    name = table.partitions.pop(oldest_partition(app, table))
    app.run(f"ALTER TABLE {table.name} DROP PARTITION {name}" if app.mysql else f"DROP TABLE {name}")


@kind(partitioned)
def truncate_partition(app, table):
    name = table.partitions[oldest_partition(app, table)]
    app.run(f"ALTER TABLE {table.name} TRUNCATE PARTITION {name}" if app.mysql else f"TRUNCATE {name}")


@kind(partitioned)
def detach_partition(app, table):
    """Its rows live on as a table of their own."""
    name = table.partitions.pop(oldest_partition(app, table))
    archive = table.copy(app.table_name(), app.fresh("pk"))
    if app.mysql:
        create_like_a_partition(app, table, archive.name)
        app.alter(table, f"EXCHANGE PARTITION {name} WITH TABLE {archive.name}")
        app.alter(table, f"DROP PARTITION {name}")
    else:
        app.alter(table, f"DETACH PARTITION {name}")
        rename_tables(app, (name, archive.name))
        key = f"SELECT conname FROM pg_constraint WHERE conrelid = '{archive.name}'::regclass AND contype = 'p'"
        [(archive.key_name,)] = app.execute(key)
    archive.last_id = max([table.last_id, *app.ids(archive)])
    app.tables.append(archive)
