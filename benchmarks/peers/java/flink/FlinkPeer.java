import java.nio.file.*;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.state.rocksdb.RocksDBOptionsFactory;
import org.rocksdb.*;

/**
 * Flink in one process on loopback: exactly-once, with RocksDB state and incremental checkpoints to the local disk.
 * Its sink commits only at checkpoints, so these are asked for by count, as the other peers' commits are.
 * Arguments: BROKER APP STREAM STATE_DIR COMMIT_EVENTS
 */
public class FlinkPeer {
    private static final String LOOPBACK = "127.0.0.1";
    private static volatile Runnable checkpointer;

    public static void main(String[] arguments) {
        try {
            run(arguments);
        } catch (Exception error) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(1); // the job ends only by failing
    }

    /** Start a checkpoint, without waiting for it. */
    static void checkpoint() {
        checkpointer.run();
    }

    private static void run(String[] arguments) throws Exception {
        Configuration settings = settings(Files.createDirectories(Path.of(arguments[3])));
        JobGraph job = FlinkJob.build(settings, arguments[0], arguments[1], arguments[2], Integer.parseInt(arguments[4]));
        MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setCommonBindAddress(LOOPBACK)
                .setNumTaskManagers(1)
                .setNumSlotsPerTaskManager(1)
                .build());
        checkpointer = () -> cluster.triggerCheckpoint(job.getJobID());
        cluster.start();
        cluster.executeJobBlocking(job);
    }

    private static Configuration settings(Path folder) {
        Map<String, String> settings = new HashMap<>();
        for (String address : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
            settings.put(address, LOOPBACK);
        }
        settings.put("rest.bind-port", "0");
        settings.put("io.tmp.dirs", folder.toString());
        settings.put("web.tmpdir", folder.toString());
        settings.put("restart-strategy.type", "none");
        settings.put("parallelism.default", "1");
        settings.put("pipeline.object-reuse", "true");
        settings.put("pipeline.generic-types", "false"); // fail rather than fall back on Kryo
        settings.put("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.put("execution.checkpointing.interval", "30 s");
        settings.put("execution.checkpointing.incremental", "true");
        settings.put("execution.checkpointing.dir", folder.resolve("checkpoints").toUri().toString());
        settings.put("taskmanager.memory.managed.size", "1 gb"); // RocksDB's caches and write buffers
        settings.put("state.backend.type", "rocksdb");
        settings.put("state.backend.rocksdb.use-bloom-filter", "true");
        settings.put("state.backend.rocksdb.compression.per.level", "NO_COMPRESSION"); // as in Kafka Streams
        settings.put("state.backend.rocksdb.options-factory", Rocks.class.getName());
        return Configuration.fromMap(settings);
    }

    /** Bloom filters for the write buffers too, since many keys are new. */
    public static class Rocks implements RocksDBOptionsFactory {
        public DBOptions createDBOptions(DBOptions options, Collection<AutoCloseable> handles) {
            return options;
        }

        public ColumnFamilyOptions createColumnOptions(ColumnFamilyOptions options, Collection<AutoCloseable> handles) {
            return options.setMemtablePrefixBloomSizeRatio(0.02).setMemtableWholeKeyFiltering(true);
        }
    }
}
