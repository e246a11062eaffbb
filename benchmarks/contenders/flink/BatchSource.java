import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Phaser;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.RuntimeContextInitializationContextAdapters;
import org.apache.flink.streaming.api.functions.source.RichParallelSourceFunction;
import org.apache.flink.table.data.RowData;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads a full topic batch by batch. Flink's Kafka source cannot pause at given offsets, which is what it takes for
 * each checkpoint to hold the same events as one of lakefeed's batches.
 */
@SuppressWarnings("deprecation")
final class BatchSource extends RichParallelSourceFunction<RowData> {
    /** The readers and the main thread meet here twice a batch: when it is read, and when it is checkpointed. */
    static final Phaser STEP = new Phaser(Orders.BUCKETS + 1);

    private final String address, topic;
    private final long[][] ends;
    private final Envelopes envelopes;

    /** `ends` has each partition's end offset after each batch. */
    BatchSource(String address, String topic, long[][] ends, Envelopes envelopes) {
        this.address = address;
        this.topic = topic;
        this.ends = ends;
        this.envelopes = envelopes;
    }

    @Override
    public void open(OpenContext context) throws Exception {
        envelopes.open(RuntimeContextInitializationContextAdapters.deserializationAdapter(getRuntimeContext()));
    }

    @Override
    public void run(SourceContext<RowData> context) throws Exception {
        var own = new ArrayList<TopicPartition>();
        int reader = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
        for (int partition = reader; partition < ends[0].length; partition += Orders.BUCKETS) {
            own.add(new TopicPartition(topic, partition));
        }
        // A fetch for a partition that is at its end would hold up the others.
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "fetch.max.wait.ms", 10);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(own);
            consumer.seekToBeginning(own);
            for (long[] end : ends) {
                consumer.resume(own);
                while (consumer.paused().size() < own.size()) {
                    read(consumer, end, context);
                }
                STEP.awaitAdvanceInterruptibly(STEP.arrive());
                STEP.awaitAdvanceInterruptibly(STEP.arrive());
            }
        }
    }

    private void read(KafkaConsumer<byte[], byte[]> consumer, long[] end, SourceContext<RowData> context)
            throws Exception {
        var rows = new ArrayList<RowData>();
        var collector = new ListCollector<>(rows);
        for (var record : consumer.poll(Duration.ofMillis(10))) {
            if (record.offset() < end[record.partition()]) {
                envelopes.deserialize(record.value(), collector);
            }
        }
        synchronized (context.getCheckpointLock()) {
            rows.forEach(context::collect);
        }
        for (var partition : consumer.assignment()) {
            if (consumer.position(partition) > end[partition.partition()]) {
                consumer.seek(partition, end[partition.partition()]);
            }
            if (consumer.position(partition) == end[partition.partition()]) {
                consumer.pause(List.of(partition));
            }
        }
    }

    @Override
    public void cancel() {}
}
