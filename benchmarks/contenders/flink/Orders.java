import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.format.FileFormat;
import org.apache.paimon.format.FormatReaderContext;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaManager;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.source.ScanMode;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.types.DataTypes;

/** The benchmark's table in Paimon: its settings, its initial rows, and copies of what it holds for checking. */
final class Orders {
    /** One for each writer. */
    static final int BUCKETS = Math.min(4, Runtime.getRuntime().availableProcessors());

    private static final LocalFileIO DISK = LocalFileIO.create();
    private static final FileFormat PARQUET = FileFormat.fromIdentifier("parquet", new Options());

    /** Arguments: the folder, whether the keys are UUIDs, and the Parquet file of the initial rows. */
    public static void main(String[] arguments) throws Exception {
        var table = create(arguments[0], Boolean.parseBoolean(arguments[1]));
        var file = new Path(arguments[2]);
        var builder = table.newBatchWriteBuilder();
        try (var write = (BatchTableWrite) builder.newWrite().withIOManager(IOManager.create(arguments[0]));
                var commit = builder.newCommit();
                var rows = PARQUET.createReaderFactory(table.rowType(), table.rowType(), List.of())
                        .createReader(new FormatReaderContext(DISK, file, DISK.getFileSize(file)))
                        .toCloseableIterator()) {
            while (rows.hasNext()) {
                write.write(rows.next());
            }
            commit.commit(write.prepareCommit());
        }
        // A timed run then inherits no compaction.
        builder = table.newBatchWriteBuilder();
        try (var write = (BatchTableWrite) builder.newWrite().withIOManager(IOManager.create(arguments[0]));
                var commit = builder.newCommit()) {
            for (int bucket = 0; bucket < BUCKETS; bucket++) {
                write.compact(BinaryRow.EMPTY_ROW, bucket, true);
            }
            commit.commit(write.prepareCommit());
        }
        System.exit(0);
    }

    static FileStoreTable create(String folder, boolean uuidKeys) throws Exception {
        var schema = Schema.newBuilder()
                .column("id", uuidKeys ? DataTypes.STRING() : DataTypes.BIGINT())
                .column("revision", DataTypes.BIGINT())
                .column("customer_id", DataTypes.INT())
                .column("status", DataTypes.STRING())
                .column("total", DataTypes.DECIMAL(12, 2))
                .column("currency", DataTypes.STRING())
                .column("quantity", DataTypes.INT())
                .column("coupon", DataTypes.STRING())
                .column("note", DataTypes.STRING())
                .column("is_gift", DataTypes.SMALLINT())
                .column("placed_at", DataTypes.TIMESTAMP(6))
                .column("ship_date", DataTypes.DATE())
                .primaryKey("id")
                .options(Map.of(
                        "bucket", String.valueOf(BUCKETS),
                        "write-buffer-size", 768 / BUCKETS + " mb",
                        "write-buffer-spillable", "true",
                        "num-sorted-run.stop-trigger", String.valueOf(Integer.MAX_VALUE),
                        "sort-spill-threshold", "10"));
        new SchemaManager(DISK, new Path(folder, "orders")).createTable(schema.build());
        return open(folder);
    }

    static FileStoreTable open(String folder) {
        return FileStoreTableFactory.create(DISK, new Path(folder, "orders"));
    }

    static void copyRows(FileStoreTable table, String file) throws Exception {
        copy(table, table.newReadBuilder().newScan().plan().splits(), file, true);
    }

    /** Both sides of the changelog of the snapshots after `since`. */
    static void copyChangelog(FileStoreTable table, long since, String beforeFile, String afterFile) throws Exception {
        var splits = new ArrayList<Split>();
        for (long id = since + 1; id <= table.snapshotManager().latestSnapshotId(); id++) {
            splits.addAll(table.newSnapshotReader().withMode(ScanMode.CHANGELOG).withSnapshot(id).read().splits());
        }
        copy(table, splits, beforeFile, false);
        copy(table, splits, afterFile, true);
    }

    private static void copy(FileStoreTable table, List<Split> splits, String file, boolean added) throws Exception {
        try (var stream = DISK.newOutputStream(new Path(file), false);
                var writer = PARQUET.createWriterFactory(table.rowType()).create(stream, "zstd");
                var rows = table.newRead().createReader(splits).toCloseableIterator()) {
            while (rows.hasNext()) {
                InternalRow row = rows.next();
                if (row.getRowKind().isAdd() == added) {
                    writer.addElement(row);
                }
            }
        }
    }
}
