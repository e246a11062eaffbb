import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.StreamSupport;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.paimon.flink.LogicalTypeConversion;
import org.apache.paimon.flink.sink.FlinkSinkBuilder;
import org.apache.paimon.table.FileStoreTable;

/**
 * Flink from Kafka to Paimon, in one JVM. It prints a line before and after the timed part, and waits for an answer.
 *
 * <pre>
 * Job backlog FOLDER BROKER TOPIC
 * Job batches FOLDER BROKER TOPIC CHANGELOG_PRODUCER END_OFFSETS
 * </pre>
 */
final class Job {
    private static final String LOOPBACK = "127.0.0.1";

    private final String folder, address, topic;
    private final MiniCluster cluster;
    private final StreamExecutionEnvironment environment;
    private JobID id;
    private CompletableFuture<Void> finished;

    public static void main(String[] arguments) {
        try {
            var job = new Job(arguments[1], arguments[2], arguments[3]);
            if (arguments[0].equals("backlog")) {
                job.backlog();
            } else {
                job.batches(arguments[4], new ObjectMapper().readValue(arguments[5], long[][].class));
            }
        } catch (Throwable error) {
            fail(error);
        }
        Runtime.getRuntime().halt(0);
    }

    private Job(String folder, String address, String topic) throws Exception {
        this.folder = folder;
        this.address = address;
        this.topic = topic;
        var settings = Configuration.fromMap(Map.of(
                "parallelism.default", String.valueOf(Orders.BUCKETS),
                "pipeline.object-reuse", "true",
                "taskmanager.memory.managed.size", "1m",
                "execution.checkpointing.max-concurrent-checkpoints", "3",
                "restart-strategy.type", "none",
                "web.submit.enable", "false",
                "rest.bind-port", "0"));
        for (var name : new String[] {"rest.address", "rest.bind-address", "jobmanager.bind-host",
                "jobmanager.rpc.address", "taskmanager.bind-host", "taskmanager.host"}) {
            settings.setString(name, LOOPBACK);
        }
        cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setCommonBindAddress(LOOPBACK)
                .setNumSlotsPerTaskManager(Orders.BUCKETS)
                .build());
        cluster.start();
        environment = new StreamExecutionEnvironment(settings);
    }

    /** With no checkpoint, and one commit at the end. The time runs from the first record. */
    private void backlog() throws Exception {
        var table = Orders.create(folder, false);
        var source = KafkaSource.<RowData>builder()
                .setBootstrapServers(address)
                .setTopics(topic)
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.latest())
                .setValueOnlyDeserializer(envelopes(table, false))
                .setProperty("max.poll.records", "10000")
                .setProperty("fetch.max.wait.ms", "10")
                .build();
        submit(environment.fromSource(source, WatermarkStrategy.noWatermarks(), "Kafka"), table);
        Envelopes.FIRST_RECORD.await();
        mark();
        finished.get();
        mark();
        Orders.copyRows(table, folder + "/rows.parquet");
    }

    /** One checkpoint a batch. The first batch is not timed: it warms the JVM up, and builds the lookup files. */
    @SuppressWarnings("deprecation")
    private void batches(String producer, long[][] ends) throws Exception {
        var table = Orders.open(folder).copy(Map.of("changelog-producer", producer));
        var envelopes = envelopes(table, producer.equals("input"));
        environment.enableCheckpointing(Integer.MAX_VALUE);
        environment.getCheckpointConfig().setCheckpointTimeout(Integer.MAX_VALUE);
        var source = new BatchSource(address, topic, ends, envelopes);
        submit(environment.addSource(source, envelopes.getProducedType()), table);
        long warmedUp = 0;
        for (int batch = 0; batch < ends.length; batch++) {
            long previous = table.snapshotManager().latestSnapshotId();
            BatchSource.STEP.arriveAndAwaitAdvance();
            if (batch == 0) {
                awaitRunningTasks();
            }
            cluster.triggerCheckpoint(id).get();
            long readable = awaitChangelog(table, previous);
            if (batch == 0) {
                warmedUp = readable;
            }
            if (batch == 0 || batch == ends.length - 1) {
                mark();
            }
            BatchSource.STEP.arriveAndAwaitAdvance();
        }
        finished.get();
        Orders.copyRows(table, folder + "/rows.parquet");
        Orders.copyChangelog(table, warmedUp, folder + "/before.parquet", folder + "/after.parquet");
    }

    /** Flink refuses a checkpoint before that. */
    private void awaitRunningTasks() throws Exception {
        while (!StreamSupport.stream(cluster.getExecutionGraph(id).get().getAllExecutionVertices().spliterator(), false)
                .allMatch(task -> task.getExecutionState() == ExecutionState.RUNNING)) {
            Thread.sleep(5);
        }
    }

    /** Returns the first snapshot after `previous` that has a changelog, once it is committed. */
    private static long awaitChangelog(FileStoreTable table, long previous) throws InterruptedException {
        var snapshots = table.snapshotManager();
        for (long next = previous + 1; ; next++) {
            while (!snapshots.snapshotExists(next)) {
                Thread.sleep(2);
            }
            if (snapshots.snapshot(next).changelogManifestList() != null) {
                return next;
            }
        }
    }

    private void submit(DataStream<RowData> rows, FileStoreTable table) throws Exception {
        new FlinkSinkBuilder(table).forRowData(rows).parallelism(Orders.BUCKETS).build();
        id = cluster.submitJob(environment.getStreamGraph().getJobGraph()).get().getJobID();
        finished = cluster.requestJobResult(id)
                .thenAccept(result -> result.getSerializedThrowable().ifPresent(Job::fail));
    }

    private static Envelopes envelopes(FileStoreTable table, boolean withBefore) {
        return new Envelopes(LogicalTypeConversion.toLogicalType(table.rowType()), withBefore);
    }

    private static void mark() throws Exception {
        System.out.println("mark");
        System.in.read();
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
