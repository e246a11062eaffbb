"""A partitioned table, whose changes come under either its own name or those of its partitions."""

from dataclasses import dataclass, field


@dataclass
class PartitionTree:
    """Tables are named as schema.table."""

    root: str
    leaves: list[str] = field(default_factory=list)  # the partitions that hold rows
    branches: list[str] = field(default_factory=list)  # the partitions that are partitioned themselves
    # By publication: whether it sends the changes under the root's name, and not under each leaf's.
    via_root: dict[str, bool] = field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return [self.root, *self.branches, *self.leaves]

    def is_sent_whole(self, publication: str | None = None) -> bool | None:
        """Whether changes come under the root's name, by the publication of that name or else by all publications.

        None if there is no publication, or if they disagree.
        """
        answers = {self.via_root[publication]} if publication in self.via_root else set(self.via_root.values())
        return answers.pop() if len(answers) == 1 else None
