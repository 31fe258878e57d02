import java.io.IOException;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.*;
import org.apache.flink.api.common.typeinfo.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.*;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.streaming.api.datastream.*;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * A workload as a Flink job, from Kafka to Kafka. With one partition and one subtask, the stream is already
 * partitioned by every key. So all operators form one chain, and no row is shuffled, serialized or copied.
 */
final class FlinkJob {
    static JobGraph build(Configuration settings, String broker, String app, String stream, int commitEvents) {
        KafkaSource<Row> source = KafkaSource.<Row>builder()
                .setBootstrapServers(broker)
                .setTopics(app + ".transactions")
                .setGroupId(app)
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setDeserializer(new Read(stream, commitEvents))
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("register.consumer.metrics", "false")
                .build();
        KafkaSink<Row> sink = KafkaSink.<Row>builder()
                .setBootstrapServers(broker)
                .setRecordSerializer(KafkaRecordSerializationSchema.<Row>builder()
                        .setTopic(app + ".scores")
                        .setKeySerializationSchema((Row row) -> row.recordKey)
                        .setValueSerializationSchema(new Write(stream))
                        .build())
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(app)
                .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .setProperty("transaction.timeout.ms", "600000")
                .setProperty("batch.size", String.valueOf(512 << 10))
                .setProperty("linger.ms", "100") // Kafka Streams' default
                .setProperty("compression.type", "lz4")
                .setProperty("register.producer.metrics", "false")
                .build();

        var environment = new StreamExecutionEnvironment(settings);
        DataStream<Row> rows = environment.fromSource(source, WatermarkStrategy.noWatermarks(), "transactions");
        for (int i = 0, steps = Workload.named(stream).steps.size(); i < steps; i++) {
            int step = i;
            rows = DataStreamUtils.reinterpretAsKeyedStream(rows, row -> row.texts[step], Types.STRING)
                    .process(new StepFunction(stream, step));
        }
        rows.sinkTo(sink);
        JobGraph job = environment.getStreamGraph().getJobGraph();
        if (job.getNumberOfVertices() != 1) throw new IllegalStateException("the operators are not one chain");
        return job;
    }

    private static final class Read implements KafkaRecordDeserializationSchema<Row> {
        private final String stream;
        private final int commitEvents;
        private transient Workload workload;
        private transient long events;

        Read(String stream, int commitEvents) {
            this.stream = stream;
            this.commitEvents = commitEvents;
        }

        public void open(DeserializationSchema.InitializationContext context) {
            workload = Workload.named(stream);
        }

        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Row> out) throws IOException {
            out.collect(workload.read(record.key(), record.value(), record.partition(), record.offset()));
            if (++events % commitEvents == 0) FlinkPeer.checkpoint();
        }

        public TypeInformation<Row> getProducedType() {
            return Types.POJO(Row.class);
        }
    }

    private static final class Write implements SerializationSchema<Row> {
        private final String stream;
        private transient Workload workload;

        Write(String stream) {
            this.stream = stream;
        }

        public void open(InitializationContext context) {
            workload = Workload.named(stream);
        }

        public byte[] serialize(Row row) {
            return workload.write(row);
        }
    }
}
