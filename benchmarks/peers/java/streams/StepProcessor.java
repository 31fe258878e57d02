import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.streams.errors.StreamsException;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Takes each record through all of a workload's steps, with their state in Streams' stores. */
final class StepProcessor implements Processor<byte[], byte[], byte[], byte[]> {
    /** The names of a step's stores, before its number. */
    static final String RECORDS = "records-", PARTS = "parts-";

    private final Workload workload;
    private final int commitEvents;
    private final Stored[] states;
    private ProcessorContext<byte[], byte[]> context;
    private long events;

    StepProcessor(Workload workload, int commitEvents) {
        this.workload = workload;
        this.commitEvents = commitEvents;
        states = new Stored[workload.steps.size()];
    }

    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        Arrays.setAll(states, Stored::new);
    }

    public void process(Record<byte[], byte[]> record) {
        RecordMetadata source = context.recordMetadata().orElseThrow();
        try {
            Row row = workload.read(record.key(), record.value(), source.partition(), source.offset());
            boolean kept = true;
            for (int i = 0; kept && i < states.length; i++) {
                states[i].key = row.texts[i].getBytes(StandardCharsets.UTF_8);
                kept = workload.steps.get(i).apply(row, states[i]);
            }
            if (kept) context.forward(record.withValue(workload.write(row)));
        } catch (Exception error) {
            throw new StreamsException(error);
        }
        if (++events % commitEvents == 0) context.commit();
    }

    private final class Stored implements KeyState {
        final KeyValueStore<byte[], byte[]> records, parts;
        byte[] key;

        Stored(int step) {
            records = context.getStateStore(RECORDS + step);
            parts = workload.steps.get(step).hasParts() ? context.getStateStore(PARTS + step) : null;
        }

        public byte[] get() {
            return records.get(key);
        }

        public void put(byte[] value) {
            records.put(key, value);
        }

        public byte[] get(long part) {
            return parts.get(keyOf(part));
        }

        public void put(long part, byte[] value) {
            parts.put(keyOf(part), value);
        }

        public void delete(long part) {
            parts.put(keyOf(part), null); // delete() would first read the old value
        }

        private byte[] keyOf(long part) {
            return ByteBuffer.allocate(key.length + 8).put(key).putLong(part).array();
        }
    }
}
