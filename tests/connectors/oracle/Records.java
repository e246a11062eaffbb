import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import io.debezium.config.Configuration;
import io.debezium.connector.SnapshotRecord;
import io.debezium.connector.oracle.*;
import io.debezium.connector.oracle.logminer.LogMinerChangeRecordEmitter;
import io.debezium.connector.oracle.logminer.parser.*;
import io.debezium.data.Envelope.Operation;
import io.debezium.pipeline.source.snapshot.incremental.SignalBasedIncrementalSnapshotContext;
import io.debezium.pipeline.txmetadata.TransactionContext;
import io.debezium.relational.*;
import io.debezium.relational.history.ConnectTableChangeSerializer;
import io.debezium.schema.*;
import io.debezium.spi.topic.TopicNamingStrategy;
import io.debezium.transforms.ExtractNewRecordState;
import io.debezium.util.Clock;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.*;
import oracle.jdbc.OracleTypes;
import oracle.sql.CharacterSet;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.*;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/** Passes statements, as LogMiner spells them, through the classes of Debezium's Oracle connector. See build.py. */
public class Records {
    static final ObjectMapper JSON = new ObjectMapper();
    static final long START_MS = 1_750_000_000_000L;

    final ArrayNode records = JSON.createArrayNode();
    final OraclePartition partition = new OraclePartition("erp", "PDB1");
    final JsonConverter converter = new JsonConverter();
    final OracleConnectorConfig config;
    final OracleDatabaseSchema schema;
    final OracleOffsetContext offset;
    final TopicNamingStrategy<TableId> topics;
    final TableId id;
    ExtractNewRecordState<SourceRecord> flatten;
    Instant now;

    public static void main(String[] arguments) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        ObjectNode built = JSON.createObjectNode();
        for (JsonNode script : JSON.readTree(new File(arguments[0]))) {
            Records run = new Records(script);
            int number = 0;
            for (JsonNode step : script.get("steps")) {
                run.step(number++, step.asText());
            }
            run.schema.close();
            built.set(script.get("name").asText(), run.records);
        }
        JSON.writeValue(new File(arguments[1]), built);
    }

    Records(JsonNode script) {
        Properties properties = JSON.convertValue(script.get("settings"), Properties.class);
        Configuration settings = Configuration.from(properties);
        config = new OracleConnectorConfig(settings);
        id = new TableId("PDB1", "SHOP", script.get("table").asText());
        // It never connects. The converters ask it only for the character sets.
        OracleConnection connection = new OracleConnection(config, false) {
            public CharacterSet getNationalCharacterSet() {
                return CharacterSet.make(CharacterSet.AL16UTF16_CHARSET);
            }

            public CharacterSet getDatabaseCharacterSet() {
                return CharacterSet.make(CharacterSet.AL32UTF8_CHARSET);
            }
        };
        OracleValueConverters values = new OracleValueConverters(config, connection);
        topics = config.getTopicNamingStrategy(OracleConnectorConfig.TOPIC_NAMING_STRATEGY);
        schema = new OracleDatabaseSchema(config, values, new OracleDefaultValueConverter(values, connection),
                config.schemaNameAdjuster(), topics, StreamingAdapter.TableNameCaseSensitivity.SENSITIVE, false,
                new CustomConverterRegistry(null), new OracleTaskContext(settings, config));
        offset = OracleOffsetContext.create().logicalName(config).scn(Scn.valueOf(1000))
                .transactionContext(new TransactionContext())
                .incrementalSnapshotContext(new SignalBasedIncrementalSnapshotContext<>()).build();
        converter.configure(settings.subset("value.converter.", true).asMap(), false);
        if (settings.hasKey("transforms")) {
            flatten = new ExtractNewRecordState<>();
            flatten.configure(settings.subset("transforms.flat.", true).asMap());
        }
    }

    /** A step is one transaction, whose statements are joined by " then ". The snapshot reads one after "snapshot ". */
    void step(int number, String statements) throws Exception {
        long sequence = 0;
        for (String sql : statements.split(" then ")) {
            offset.setTransactionSequence(++sequence);
            statement(number, sql);
        }
    }

    void statement(int number, String sql) throws Exception {
        boolean inSnapshot = sql.startsWith("snapshot ");
        sql = sql.replaceFirst("^snapshot ", "");
        long scn = inSnapshot ? 1000 : 1000 + 10 * number;
        boolean isRow = sql.matches("(?s)(insert into|update|delete from) .*");
        now = Instant.ofEpochMilli(START_MS + (inSnapshot ? 0 : 60_000L * number));
        offset.markSnapshotRecord(!inSnapshot ? SnapshotRecord.FALSE : isRow ? SnapshotRecord.LAST : SnapshotRecord.TRUE);
        offset.setEventScn(Scn.valueOf(scn));
        offset.setEventCommitScn(inSnapshot || !(isRow || sql.startsWith("truncate")) ? null : Scn.valueOf(scn + 1));
        offset.setTransactionId(inSnapshot ? null : String.format("%016x", number));
        offset.tableEvent(id, now);
        if (isRow) {
            LogMinerDmlEntry entry = new LogMinerDmlParser(config).parse(sql, schema.tableFor(id));
            Operation operation = inSnapshot ? Operation.READ
                    : sql.startsWith("i") ? Operation.CREATE : sql.startsWith("u") ? Operation.UPDATE : Operation.DELETE;
            emitRow(operation, entry.getOldValues(), entry.getNewValues());
        } else if (inSnapshot) {
            schema.getDdlParser().setCurrentDatabase(id.catalog());
            schema.getDdlParser().setCurrentSchema(id.schema());
            schema.getDdlParser().parse(sql, schema.getTables());
            emitSchemaChange(SchemaChangeEvent.ofCreate(
                    partition, offset, id.catalog(), id.schema(), sql, asJdbcDescribes(schema.tableFor(id)), true));
        } else {
            // The statement is about the table that it names first, as in LogMiner's TABLE_NAME.
            String name = sql.split("\\s+")[2].toUpperCase().replaceAll("^SHOP\\.|;", "");
            TableId named = new TableId(id.catalog(), id.schema(), name);
            new OracleSchemaChangeEventEmitter(config, partition, offset, named, id.catalog(), id.schema(), sql, schema,
                    now, null, () -> emitRow(Operation.TRUNCATE, null, null)).emitSchemaChangeEvent(this::emitSchemaChange);
        }
    }

    /** A snapshot takes the columns from the driver, which spells some types in another way than the DDL parser. */
    static Table asJdbcDescribes(Table table) {
        TableEditor editor = table.edit();
        for (Column column : table.columns()) {
            ColumnEditor edited = column.edit();
            if (column.jdbcType() == OracleTypes.NUMBER && column.scale().isEmpty()) {
                edited.length(0);
            } else if (column.typeName().startsWith("TIMESTAMP")) {
                edited.type(column.typeName().replace("TIMESTAMP", "TIMESTAMP(" + column.length() + ")"));
                if (column.jdbcType() != OracleTypes.TIMESTAMP) {
                    edited.scale(column.length()).length(13);
                }
            }
            editor.addColumn(edited.create());
        }
        return editor.create();
    }

    void emitRow(Operation operation, Object[] before, Object[] after) throws InterruptedException {
        Clock clock = () -> now.toEpochMilli() + 500;
        new LogMinerChangeRecordEmitter(config, partition, offset, operation, before, after, schema.tableFor(id), schema, clock)
                .emitChangeRecords(schema.schemaFor(id), (ignored, table, sent, key, value, context, headers) -> {
                    SourceRecord record = new SourceRecord(null, null, topics.dataChangeTopic(id), null,
                            table.keySchema(), key, value.schema(), value, null, headers);
                    add(flatten == null ? record : flatten.apply(record));
                });
    }

    /** As EventDispatcher.SchemaChangeEventReceiver does. */
    void emitSchemaChange(SchemaChangeEvent event) {
        for (var change : event.getTableChanges()) {
            if (change.getTable() != null && event.getType() != SchemaChangeEvent.SchemaChangeEventType.DROP) {
                schema.refresh(change.getTable());
            }
        }
        ConnectTableChangeSerializer serializer = new ConnectTableChangeSerializer(config.schemaNameAdjuster());
        Struct value = new Struct(SchemaFactory.get().schemaHistoryConnectorValueSchema(config.schemaNameAdjuster(), config, serializer))
                .put("source", event.getSource()).put("ts_ms", now.toEpochMilli() + 500)
                .put("databaseName", event.getDatabase()).put("schemaName", event.getSchema())
                .put("ddl", event.getDdl()).put("tableChanges", serializer.serialize(event.getTableChanges()));
        add(new SourceRecord(null, null, topics.schemaChangeTopic(), value.schema(), value));
    }

    void add(SourceRecord record) {
        if (record == null) {
            return;
        }
        ObjectNode added = records.addObject().put("topic", record.topic());
        added.put("key", record.key() == null ? null : text(converter.fromConnectData("", record.keySchema(), record.key())));
        added.put("value", text(converter.fromConnectData("", record.valueSchema(), record.value())));
        ObjectNode headers = added.putObject("headers");
        for (Header header : record.headers()) {
            headers.put(header.key(), text(converter.fromConnectData("", header.schema(), header.value())));
        }
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
