package io.debezium.connector.sqlserver;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.config.CommonConnectorConfig;
import io.debezium.config.Configuration;
import io.debezium.connector.SnapshotRecord;
import io.debezium.pipeline.spi.ChangeRecordEmitter;
import io.debezium.relational.*;
import io.debezium.relational.history.ConnectTableChangeSerializer;
import io.debezium.relational.history.TableChanges;
import io.debezium.relational.mapping.ColumnMappers;
import io.debezium.schema.SchemaFactory;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.File;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.*;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.ConnectHeaders;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Turns the rows of change tables into Kafka records with the connector's own classes. build.py writes its input.
 * It stands in for the JDBC driver and for the loop of SqlServerStreamingChangeEventSource.
 */
public class Records {
    static final ObjectMapper JSON = new ObjectMapper();

    final SqlServerConnectorConfig config;
    final TableSchemaBuilder schemas;
    final Map<String, Table> tables = new HashMap<>();
    final Map<String, SqlServerOffsetContext> offsets = new HashMap<>();
    final Map<String, List<Object>> forms = new TreeMap<>();
    final ExtractNewRecordState<SourceRecord> flatten = new ExtractNewRecordState<>();
    long now;

    public static void main(String[] files) throws Exception {
        Map<String, Object> built = new TreeMap<>();
        for (JsonNode scenario : JSON.readTree(new File(files[0]))) {
            Records records = new Records(scenario.get("settings"));
            for (JsonNode step : scenario.get("steps")) records.take(step);
            built.put(scenario.get("name").asText(), records.forms);
        }
        JSON.writeValue(new File(files[1]), built);
    }

    @SuppressWarnings("unchecked")
    Records(JsonNode settings) {
        config = new SqlServerConnectorConfig(Configuration.from((Map<String, String>) JSON.convertValue(settings, Map.class)));
        var values = new SqlServerValueConverters(config.getDecimalMode(), config.getTemporalPrecisionMode(),
                config.binaryHandlingMode(), config.getUnavailableValuePlaceholder());
        schemas = new TableSchemaBuilder(values, new SqlServerDefaultValueConverter(null, values), config.schemaNameAdjuster(),
                new CustomConverterRegistry(List.of()), config.getSourceInfoStructMaker().schema(), config.getFieldNamer(),
                true, config.getEventConvertingFailureHandlingMode());
        flatten.configure(Map.of("delete.tombstone.handling.mode", "rewrite", "replace.null.with.default", "false",
                "add.fields", "op,ts_ms,source.ts_ms,db,commit_lsn,change_lsn,event_serial_no"));
    }

    @SuppressWarnings({ "unchecked", "rawtypes" })
    void take(JsonNode step) throws Exception {
        String db = step.get("db").asText(), action = step.get("do").asText();
        TableId id = new TableId(db, "dbo", "items");
        now = step.get("sent_ms").asLong();
        var position = TxLogPosition.valueOf(Lsn.valueOf(step.get("commit").asText()), Lsn.valueOf(step.get("change").textValue()));
        var offset = offsets.computeIfAbsent(db, name -> new SqlServerOffsetContext(config, position, null, false));
        offset.markSnapshotRecord(SnapshotRecord.valueOf(step.get("snapshot").asText().toUpperCase()));
        if (!action.equals("alter")) offset.event(id, Instant.ofEpochMilli(step.get("ms").asLong()));
        if (step.has("columns")) {
            announce(id, step, offset);
            return;
        }
        Table table = tables.get(db);
        var naming = config.getTopicNamingStrategy(CommonConnectorConfig.TOPIC_NAMING_STRATEGY, true);
        TableSchema schema = schemas.create(naming, table, config.getColumnFilter(), ColumnMappers.create(config), null);
        var partition = new SqlServerPartition("prod", db);
        Object[] row = row(table, step.get("row")), after = step.has("after") ? row(table, step.get("after")) : null;
        ChangeRecordEmitter emitter = new SnapshotChangeRecordEmitter<>(partition, offset, row, () -> now, config);
        if (!action.equals("read")) {
            offset.setChangePosition(position, after == null ? 1 : 2);
            int operation = List.of("delete", "insert", "update").indexOf(action) + 1;
            emitter = new SqlServerChangeRecordEmitter(partition, offset, operation, row, after, () -> now, config);
        }
        emitter.emitChangeRecords(schema, (part, unused, operation, key, value, place, headers) -> {
            String topic = naming.dataChangeTopic(id);
            send(topic, schema.keySchema(), key, value, headers);
            if (operation.code().equals("d")) send(topic, schema.keySchema(), key, null, headers);
        });
    }

    /** As EventDispatcher.SchemaChangeEventReceiver does. */
    void announce(TableId id, JsonNode step, SqlServerOffsetContext offset) {
        TableEditor editor = Table.editor().tableId(id);
        for (JsonNode given : step.get("columns")) {
            ColumnEditor column = Column.editor().name(given.get("name").asText()).type(given.get("type").asText())
                    .jdbcType(given.get("jdbc").asInt()).length(given.get("length").asInt())
                    .optional(given.get("optional").asBoolean()).generated(given.get("computed").asBoolean());
            if (given.hasNonNull("scale")) column.scale(given.get("scale").asInt());
            if (given.hasNonNull("default")) column.defaultValueExpression(given.get("default").asText());
            editor.addColumn(column.create());
        }
        Table table = editor.setPrimaryKeyNames("id").create();
        tables.put(id.catalog(), table);
        boolean isAlter = step.get("do").asText().equals("alter");
        var serializer = new ConnectTableChangeSerializer(config.schemaNameAdjuster());
        Struct value = new Struct(SchemaFactory.get().schemaHistoryConnectorValueSchema(config.schemaNameAdjuster(), config, serializer))
                .put("source", offset.getSourceInfo()).put("ts_ms", now).put("databaseName", id.catalog())
                .put("schemaName", id.schema()).put("ddl", isAlter ? "N/A" : null)
                .put("tableChanges", serializer.serialize(isAlter ? new TableChanges().alter(table) : new TableChanges().create(table)));
        send("prod", null, null, value, null);
    }

    /** The objects that the driver returns. {"unchanged": true} is what SqlServerChangeTablePointer puts for a null. */
    static Object[] row(Table table, JsonNode cells) {
        return table.columns().stream().map(column -> {
            JsonNode cell = cells.get(column.name());
            if (cell == null || cell.isNull()) return null;
            if (cell.isObject()) return SqlServerValueConverters.UNAVAILABLE_VALUE;
            String text = cell.asText();
            return switch (column.jdbcType()) {
                case -7 -> text.equals("1");
                case -6, 5 -> Short.valueOf(text);
                case 4 -> Integer.valueOf(text);
                case -5 -> Long.valueOf(text);
                case 7 -> Float.valueOf(text);
                case 8 -> Double.valueOf(text);
                case 2, 3 -> new BigDecimal(text);
                case -2, -3, -4 -> HexFormat.of().parseHex(text);
                case 91 -> java.sql.Date.valueOf(text);
                case 92 -> Timestamp.valueOf("1900-01-01 " + text);
                case 93 -> Timestamp.valueOf(text);
                case -155 -> {
                    OffsetDateTime moment = OffsetDateTime.parse(text);
                    yield microsoft.sql.DateTimeOffset.valueOf(Timestamp.from(moment.toInstant()), moment.getOffset().getTotalSeconds() / 60);
                }
                default -> (Object) text;
            };
        }).toArray();
    }

    void send(String topic, Schema keySchema, Object key, Struct value, ConnectHeaders headers) {
        var record = new SourceRecord(null, null, topic, 0, keySchema, key, value == null ? null : value.schema(), value, now, headers);
        write("schemas", record, true);
        write("plain", record, false);
        write("flattened", flatten.apply(record), true);
    }

    void write(String form, SourceRecord record, boolean withSchemas) {
        if (record == null) return;
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", withSchemas, "replace.null.with.default", false), false);
        Map<String, String> headers = new TreeMap<>();
        record.headers().forEach(header -> headers.put(header.key(), text(converter.fromConnectData("", header.schema(), header.value()))));
        forms.computeIfAbsent(form, name -> new ArrayList<>()).add(Arrays.asList(record.topic(),
                text(converter.fromConnectData("", record.keySchema(), record.key())),
                text(converter.fromConnectData("", record.valueSchema(), record.value())), now, headers));
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
