"""The partitioned tables of a PostgreSQL database, and the names under which their changes are published."""

from dataclasses import dataclass, field

from lakefeed.connectors.source import Source

_MEMBERS = """
SELECT concat(rn.nspname, '.', root.relname), concat(n.nspname, '.', c.relname), isleaf
FROM pg_class root JOIN pg_namespace rn ON rn.oid = root.relnamespace, pg_partition_tree(root.oid)
JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE root.relkind = 'p' AND NOT root.relispartition AND level > 0 ORDER BY 1, 2
"""
_PUBLISHED = "SELECT pubname, concat(schemaname, '.', tablename) FROM pg_publication_tables"


@dataclass
class PartitionTree:
    """Tables are named as schema.table."""

    root: str
    leaves: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)  # the partitions that are partitioned themselves
    # By publication: whether it sends the changes under the root's name, and not under each leaf's.
    via_root: dict[str, bool] = field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return [self.root, *self.branches, *self.leaves]

    def is_sent_whole(self, publication: str | None = None) -> bool | None:
        """By the publication of that name, or else by all. None if there is none, or if they disagree."""
        answers = {self.via_root[publication]} if publication in self.via_root else set(self.via_root.values())
        return answers.pop() if len(answers) == 1 else None


def partition_trees(database: Source) -> list[PartitionTree]:
    """`database` is any source in it."""
    if database.dialect != "postgres":
        return []
    trees: dict[str, PartitionTree] = {}
    for root, member, is_leaf in database.query(_MEMBERS):
        tree = trees.setdefault(str(root), PartitionTree(str(root)))
        (tree.leaves if is_leaf == "t" else tree.branches).append(str(member))
    by_member = {member: tree for tree in trees.values() for member in (tree.root, *tree.leaves)}
    for publication, name in database.query(_PUBLISHED) if trees else ():
        if name in by_member:
            by_member[name].via_root[str(publication)] = name == by_member[name].root
    return list(trees.values())
