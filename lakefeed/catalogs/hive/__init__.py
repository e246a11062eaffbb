"""What lakefeed keeps in a Hive metastore. docs/engines.md lists the names."""
