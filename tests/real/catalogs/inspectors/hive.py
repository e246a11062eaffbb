"""Looks into a Hive metastore."""

from contextlib import contextmanager

from pymetastore.hive_metastore import ThriftHiveMetastore, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from tests.real.catalogs.inspectors.base import Inspector
from tests.servers.base import HOST, free_port


class HiveInspector(Inspector):
    def __init__(self, client, uri, database):
        self.client, self.database = client, database
        self.reachable = {"metastore": uri}
        self.unreachable = {"metastore": f"thrift://{HOST}:{free_port()}"}
        self.absent = {"metastore": None}

    def names(self):
        return sorted(self.client.get_all_tables(self.database))

    def entry(self, name):
        return self.client.get_table_req(ttypes.GetTableRequest(self.database, name)).table

    def folder(self, name):
        return self.entry(name).sd.location.rpartition("/")[2]

    def create_foreign(self, name):
        self.client.create_database(ttypes.Database(name=self.database, parameters={}))
        storage = ttypes.StorageDescriptor([ttypes.FieldSchema("mine", "int")], serdeInfo=ttypes.SerDeInfo())
        self.client.create_table(ttypes.Table(name, self.database, sd=storage, parameters={}, partitionKeys=[]))

    def annotate(self, name, column_comment, properties):
        table = self.entry(name)
        table.sd.cols[1].comment = column_comment
        table.parameters |= properties
        self.client.alter_table(self.database, name, table)

    def column_comment(self, name):
        return self.entry(name).sd.cols[1].comment

    def properties(self, name):
        return self.entry(name).parameters


@contextmanager
def inspecting_hive(request):
    metastore, database = request.getfixturevalue("metastore"), request.getfixturevalue("database")
    transport = TBufferedTransport(TSocket(HOST, metastore.port))
    transport.open()
    try:
        yield HiveInspector(ThriftHiveMetastore.Client(TBinaryProtocol(transport)), metastore.uri, database)
    finally:
        transport.close()
