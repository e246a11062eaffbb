"""Looks into Moto's Glue, which lakefeed reaches through a proxy that adds AWS's rules."""

from contextlib import contextmanager
from uuid import uuid4

from tests.real.catalogs.inspectors.base import Inspector
from tests.servers.base import HOST, free_port
from tests.servers.glue import strict_glue


def glue_settings(url, **more):
    return {"catalogs": [{"glue": {"region": "us-east-1", "endpoint_url": url, **more}}]}


class GlueInspector(Inspector):
    def __init__(self, client, proxy, database):
        self.client, self.proxy, self.database = client, proxy, database
        self.reachable = glue_settings(proxy.url)
        self.unreachable = glue_settings(f"http://{HOST}:{free_port()}")
        self.absent = {"catalogs": []}

    def names(self):
        return sorted(table["Name"] for table in self.client.get_tables(DatabaseName=self.database)["TableList"])

    def entry(self, name):
        return self.client.get_table(DatabaseName=self.database, Name=name)["Table"]

    def partitions(self, name):
        """By day."""
        pages = self.client.get_paginator("get_partitions").paginate(DatabaseName=self.database, TableName=name)
        return {partition["Values"][0]: partition for partition in pages.search("Partitions")}

    def folder(self, name):
        return self.entry(name)["StorageDescriptor"]["Location"].rpartition("/")[2]

    def create_foreign(self, name):
        self.client.create_database(DatabaseInput={"Name": self.database})
        self.client.create_table(DatabaseName=self.database, TableInput={"Name": name})

    def annotate(self, name, column_comment, properties, **fields):
        stored = self.entry(name)
        table = {key: stored[key] for key in ("Name", "TableType", "StorageDescriptor", "PartitionKeys", "Parameters")}
        table["StorageDescriptor"]["Columns"][1]["Comment"] = column_comment
        table["Parameters"] |= properties
        self.client.update_table(DatabaseName=self.database, TableInput=table | fields)

    def column_comment(self, name):
        return self.entry(name)["StorageDescriptor"]["Columns"][1].get("Comment")

    def properties(self, name):
        return self.entry(name)["Parameters"]


@contextmanager
def inspecting_glue(request):
    moto, database = request.getfixturevalue("moto"), f"db_{uuid4().hex[:8]}"
    request.getfixturevalue("rig").configure(defaults={"database": database})
    with strict_glue(moto) as proxy:
        yield GlueInspector(moto.client("glue"), proxy, database)
