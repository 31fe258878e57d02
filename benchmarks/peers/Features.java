import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.*;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;
import org.rocksdb.Options;

/**
 * Kafka Streams with exactly_once_v2 and RocksDB stores: the features, and no model.
 * The input has one partition, so one processor can hold both accounts' stores and nothing is repartitioned.
 * Arguments: BROKER APP STREAM STATE_DIR COMMIT_EVENTS
 */
public class Features {
    static final JsonFactory JSON = JsonFactory.builder()
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();

    public static void main(String[] arguments) {
        String app = arguments[1];
        boolean windows = arguments[2].equals("windows");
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

        ProcessorSupplier<byte[], byte[], byte[], byte[]> supplier =
                () -> windows ? new Windows(commitEvents) : new Accounts(commitEvents);
        Topology topology = new Topology()
                .addSource("in", app + ".transactions")
                .addProcessor("features", supplier, "in")
                .addSink("out", app + ".scores", "features");
        for (String name : List.of("first", "second")) {
            var store = Stores.keyValueStoreBuilder(
                    Stores.persistentKeyValueStore(name), Serdes.ByteArray(), Serdes.ByteArray());
            // The record cache pays where keys repeat, and costs where most are new.
            topology.addStateStore(windows ? store.withCachingEnabled() : store, "features");
        }
        KafkaStreams streams = new KafkaStreams(topology, settings);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }

    /** Streams already turns on Bloom filters and a block cache. */
    public static class Rocks implements RocksDBConfigSetter {
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            options.setWriteBufferSize(64 << 20);
            options.setMemtablePrefixBloomSizeRatio(0.05).setMemtableWholeKeyFiltering(true);
        }

        public void close(String store, Options options) {}
    }

    abstract static class Stage implements Processor<byte[], byte[], byte[], byte[]> {
        final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
        final int commitEvents;
        ProcessorContext<byte[], byte[]> context;
        KeyValueStore<byte[], byte[]> first, second;
        long events;

        Stage(int commitEvents) {
            this.commitEvents = commitEvents;
        }

        abstract void features(JsonParser in, JsonGenerator out) throws IOException;

        public void init(ProcessorContext<byte[], byte[]> context) {
            this.context = context;
            first = context.getStateStore("first");
            second = context.getStateStore("second");
        }

        public void process(Record<byte[], byte[]> record) {
            RecordMetadata source = context.recordMetadata().orElseThrow();
            buffer.reset();
            try (JsonParser in = JSON.createParser(record.value()); JsonGenerator out = JSON.createGenerator(buffer)) {
                in.nextToken();
                out.writeStartObject();
                out.writeObjectFieldStart("source");
                out.writeNumberField("partition", source.partition());
                out.writeNumberField("offset", source.offset());
                out.writeEndObject();
                out.writeObjectFieldStart("features");
                features(in, out);
                out.writeEndObject();
                out.writeEndObject();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            context.forward(record.withValue(buffer.toByteArray()));
            if (++events % commitEvents == 0) context.commit();
        }

        static byte[] key(String id) {
            return id.getBytes(StandardCharsets.UTF_8);
        }
    }

    static class Accounts extends Stage {
        static final String[] TYPES = {"CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER"};
        static final SerializedString[] TYPE_NAMES =
                Arrays.stream(TYPES).map(type -> new SerializedString("type_" + type)).toArray(SerializedString[]::new);

        Accounts(int commitEvents) {
            super(commitEvents);
        }

        void features(JsonParser in, JsonGenerator out) throws IOException {
            String type = null, sender = null, receiver = null;
            double amount = 0, old = 0, now = 0, destOld = 0, destNow = 0;
            for (String name; (name = in.nextFieldName()) != null; ) {
                in.nextToken();
                switch (name) {
                    case "type" -> type = in.getText();
                    case "nameOrig" -> sender = in.getText();
                    case "nameDest" -> receiver = in.getText();
                    case "amount" -> amount = in.getDoubleValue();
                    case "oldbalanceOrg" -> old = in.getDoubleValue();
                    case "newbalanceOrig" -> now = in.getDoubleValue();
                    case "oldbalanceDest" -> destOld = in.getDoubleValue();
                    case "newbalanceDest" -> destNow = in.getDoubleValue();
                    default -> in.skipChildren();
                }
            }
            byte[] senderKey = key(sender), receiverKey = key(receiver);
            byte[] sent = first.get(senderKey), received = second.get(receiverKey);
            long count = sent == null ? 0 : ByteBuffer.wrap(sent).getLong(0);
            double total = sent == null ? 0 : ByteBuffer.wrap(sent).getDouble(8);
            long destCount = received == null ? 0 : ByteBuffer.wrap(received).getLong();
            first.put(senderKey, ByteBuffer.allocate(16).putLong(count + 1).putDouble(total + amount).array());
            second.put(receiverKey, ByteBuffer.allocate(8).putLong(destCount + 1).array());

            out.writeNumberField("amount", amount);
            out.writeNumberField("orig_prior_txn_count", count);
            out.writeNumberField("orig_prior_txn_amount_mean", count == 0 ? 0 : total / count);
            out.writeNumberField("dest_prior_txn_count", destCount);
            out.writeNumberField("amount_to_oldbalanceOrg_ratio", amount / (old + 1));
            out.writeNumberField("amount_to_oldbalanceDest_ratio", amount / (destOld + 1));
            out.writeNumberField("orig_balance_delta_ratio", (old - now) / (old + 1));
            out.writeNumberField("dest_balance_delta_ratio", (destNow - destOld) / (destOld + 1));
            out.writeBooleanField("orig_balance_consistent", Math.abs(old - amount - now) < 0.01);
            out.writeBooleanField("dest_balance_consistent", Math.abs(destOld + amount - destNow) < 0.01);
            out.writeBooleanField("orig_zero_after_flag", old > 0 && now == 0);
            out.writeBooleanField("dest_zero_stays_zero_flag", destOld == 0 && destNow == 0 && amount > 0);
            out.writeBooleanField("dest_is_merchant", receiver.startsWith("M"));
            out.writeBooleanField("orig_equals_dest", sender.equals(receiver));
            for (int i = 0; i < TYPES.length; i++) {
                out.writeFieldName(TYPE_NAMES[i]);
                out.writeBoolean(TYPES[i].equals(type));
            }
        }
    }

    /** A key's state is a time and an amount for each event in its longest window. */
    static class Windows extends Stage {
        static final int[] DAYS = {1, 7, 30};
        static final SerializedString[][] CUSTOMER = names("customer"), TERMINAL = names("terminal");

        Windows(int commitEvents) {
            super(commitEvents);
        }

        static SerializedString[][] names(String who) {
            return Arrays.stream(DAYS).mapToObj(days -> new SerializedString[] {
                new SerializedString(who + "_count_" + days + "d"), new SerializedString(who + "_mean_" + days + "d")
            }).toArray(SerializedString[][]::new);
        }

        void features(JsonParser in, JsonGenerator out) throws IOException {
            String customer = null, terminal = null;
            long time = 0;
            double amount = 0;
            for (String name; (name = in.nextFieldName()) != null; ) {
                in.nextToken();
                switch (name) {
                    case "TX_DATETIME" -> time = in.getLongValue();
                    case "CUSTOMER_ID" -> customer = in.getText();
                    case "TERMINAL_ID" -> terminal = in.getText();
                    case "TX_AMOUNT" -> amount = in.getDoubleValue();
                    default -> in.skipChildren();
                }
            }
            out.writeNumberField("TX_AMOUNT", amount);
            slide(first, key(customer), CUSTOMER, time, amount, out);
            slide(second, key(terminal), TERMINAL, time, amount, out);
        }

        static void slide(KeyValueStore<byte[], byte[]> store, byte[] key, SerializedString[][] names,
                long time, double amount, JsonGenerator out) throws IOException {
            byte[] state = Objects.requireNonNullElse(store.get(key), new byte[0]);
            ByteBuffer pairs = ByteBuffer.wrap(state);
            int start = state.length;
            double total = 0;
            for (int window = 0; window < DAYS.length; window++) {
                for (; start > 0 && pairs.getLong(start - 16) >= time - DAYS[window] * 86_400L; start -= 16) {
                    total += pairs.getDouble(start - 8);
                }
                int count = (state.length - start) / 16;
                out.writeFieldName(names[window][0]);
                out.writeNumber(count);
                out.writeFieldName(names[window][1]);
                if (count == 0) out.writeNull();
                else out.writeNumber(total / count);
            }
            int kept = state.length - start;
            store.put(key, ByteBuffer.allocate(kept + 16).put(state, start, kept).putLong(time).putDouble(amount).array());
        }
    }
}
