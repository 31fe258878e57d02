import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.state.*;
import org.rocksdb.Options;

/**
 * Kafka Streams with exactly_once_v2 and a RocksDB store for each step of a workload.
 * The input has one partition, so one processor can hold every store and nothing is repartitioned.
 * Arguments: BROKER APP STREAM STATE_DIR COMMIT_EVENTS
 */
public class StreamsPeer {
    public static void main(String[] arguments) {
        String app = arguments[1], stream = arguments[2];
        int commitEvents = Integer.parseInt(arguments[4]);
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", app);
        settings.put("state.dir", arguments[3]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 30_000); // the processor asks for commits, by count
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("rocksdb.config.setter", Rocks.class);
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("producer.transaction.timeout.ms", 60_000);
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.compression.type", "lz4");
        settings.put("consumer.max.poll.records", 10_000);

        Topology topology = new Topology()
                .addSource("in", app + ".transactions")
                .addProcessor("features", () -> new StepProcessor(Workload.named(stream), commitEvents), "in")
                .addSink("out", app + ".scores", "features");
        List<Step> steps = Workload.named(stream).steps;
        for (int i = 0; i < steps.size(); i++) {
            Step step = steps.get(i);
            // The record cache pays where keys repeat, and costs where most are new, as parts are.
            topology.addStateStore(store(StepProcessor.RECORDS + i, step.keysRepeat()), "features");
            if (step.hasParts()) topology.addStateStore(store(StepProcessor.PARTS + i, false), "features");
        }
        KafkaStreams streams = new KafkaStreams(topology, settings);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }

    private static StoreBuilder<?> store(String name, boolean cached) {
        var store = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore(name), Serdes.ByteArray(), Serdes.ByteArray());
        return cached ? store.withCachingEnabled() : store;
    }

    /** Streams already turns on Bloom filters and a block cache. */
    public static class Rocks implements RocksDBConfigSetter {
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            options.setWriteBufferSize(64 << 20);
            options.setMemtablePrefixBloomSizeRatio(0.05).setMemtableWholeKeyFiltering(true);
        }

        public void close(String store, Options options) {}
    }
}
