"""`Inspector`: a way to look into a catalog and to change it as another user would, apart from lakefeed."""

from abc import ABC, abstractmethod


class Inspector(ABC):
    """It sees one database, which is the test's own. The rig's table is `items`."""

    merged = "items"  # the entry of the merged table
    history = "items_history"
    # True if `merged` points at one version's folder. False if it points at the Delta table, whose log says the rest.
    names_versions = True
    # An entry that a merge makes after `merged`, and the settings of `items` that it needs.
    later, later_needs = "items_delta", {}

    # The config's settings for the catalog, for one that nothing answers at, and for none.
    reachable: dict
    unreachable: dict
    absent: dict

    @abstractmethod
    def names(self):
        """Sorted, and without the database."""

    @abstractmethod
    def entry(self, name):
        """All that the catalog holds under the name."""

    @abstractmethod
    def folder(self, name):
        """The last part of the folder that the entry points at: `v-…` with `names_versions`, or else `items`."""

    @abstractmethod
    def create_foreign(self, name):
        """Creates the database too."""

    @abstractmethod
    def annotate(self, name, column_comment, properties):
        """The comment goes on the second column."""

    @abstractmethod
    def column_comment(self, name): ...

    @abstractmethod
    def properties(self, name): ...
