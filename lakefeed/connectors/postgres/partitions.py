"""The partitioned tables of a PostgreSQL database, and the names under which their changes are published."""

from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.postgres.columns import Query

_MEMBERS = """
SELECT concat(rn.nspname, '.', root.relname), concat(n.nspname, '.', c.relname), isleaf
FROM pg_class root JOIN pg_namespace rn ON rn.oid = root.relnamespace, pg_partition_tree(root.oid)
JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE root.relkind = 'p' AND NOT root.relispartition AND level > 0 ORDER BY 1, 2
"""
_PUBLISHED = "SELECT pubname, concat(schemaname, '.', tablename) FROM pg_publication_tables"


def read_partition_trees(query: Query) -> list[PartitionTree]:
    trees: dict[str, PartitionTree] = {}
    for root, member, is_leaf in query(_MEMBERS):
        tree = trees.setdefault(str(root), PartitionTree(str(root)))
        (tree.leaves if is_leaf == "t" else tree.branches).append(str(member))
    by_member = {member: tree for tree in trees.values() for member in (tree.root, *tree.leaves)}
    for publication, name in query(_PUBLISHED) if trees else ():
        if name in by_member:
            by_member[name].via_root[str(publication)] = name == by_member[name].root
    return list(trees.values())
