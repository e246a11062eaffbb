import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.concurrent.CountDownLatch;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarBinaryType;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/**
 * Turns Debezium's envelopes into typed rows, with Flink's streaming JSON parser. Flink's own `debezium-json` does
 * more work: it builds a tree of each envelope, and makes two rows of every update.
 */
final class Envelopes implements DeserializationSchema<RowData> {
    static final CountDownLatch FIRST_RECORD = new CountDownLatch(1);

    private static final int TOTAL = 4, PLACED_AT = 10, SHIP_DATE = 11;

    private final RowType row;
    private final boolean withBefore;
    private final DeserializationSchema<RowData> json;

    /** Unless `withBefore`, only the key of a before-image is parsed. */
    Envelopes(RowType row, boolean withBefore) {
        this.row = row;
        this.withBefore = withBefore;
        var types = row.getChildren().toArray(LogicalType[]::new);
        types[TOTAL] = new VarBinaryType(VarBinaryType.MAX_LENGTH);
        types[PLACED_AT] = new BigIntType();
        types[SHIP_DATE] = new IntType();
        var sent = RowType.of(types, row.getFieldNames().toArray(String[]::new));
        var before = withBefore ? sent : new RowType(sent.getFields().subList(0, 1));
        var envelope = RowType.of(new LogicalType[] {before, sent}, new String[] {"before", "after"});
        json = new JsonParserRowDataDeserializationSchema(
                envelope, InternalTypeInfo.of(envelope), false, false, TimestampFormat.SQL);
    }

    @Override
    public void open(InitializationContext context) throws Exception {
        json.open(context);
    }

    @Override
    public void deserialize(byte[] value, Collector<RowData> out) throws IOException {
        FIRST_RECORD.countDown();
        if (value == null) {
            return; // A tombstone repeats its delete.
        }
        var envelope = (GenericRowData) json.deserialize(value);
        var before = (GenericRowData) envelope.getField(0);
        var after = (GenericRowData) envelope.getField(1);
        if (after == null) {
            out.collect(withBefore ? typed(before, RowKind.DELETE) : deletionOf(before.getField(0)));
            return;
        }
        if (before != null && withBefore) {
            out.collect(typed(before, RowKind.UPDATE_BEFORE));
        }
        out.collect(typed(after, before == null ? RowKind.INSERT : RowKind.UPDATE_AFTER));
    }

    private RowData deletionOf(Object key) {
        var deletion = new GenericRowData(RowKind.DELETE, row.getFieldCount());
        deletion.setField(0, key);
        return deletion;
    }

    private static RowData typed(GenericRowData image, RowKind kind) {
        var total = new BigDecimal(new BigInteger(image.getBinary(TOTAL)), 2);
        long micros = image.getLong(PLACED_AT);
        image.setField(TOTAL, DecimalData.fromBigDecimal(total, 12, 2));
        image.setField(PLACED_AT, TimestampData.fromEpochMillis(micros / 1000, (int) (micros % 1000) * 1000));
        image.setRowKind(kind);
        return image;
    }

    @Override
    public RowData deserialize(byte[] value) {
        throw new UnsupportedOperationException("An envelope may make no row, or two.");
    }

    @Override
    public boolean isEndOfStream(RowData next) {
        return false;
    }

    @Override
    public TypeInformation<RowData> getProducedType() {
        return InternalTypeInfo.of(row);
    }
}
