import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** One step of a workload on Flink's keyed state. In RocksDB, each entry of a map is a record of its own. */
final class StepFunction extends KeyedProcessFunction<String, Row, Row> implements KeyState {
    private final String stream;
    private final int number;
    private transient Step step;
    private transient ValueState<byte[]> record;
    private transient MapState<Long, byte[]> parts;

    StepFunction(String stream, int number) {
        this.stream = stream;
        this.number = number;
    }

    public void open(OpenContext context) {
        var bytes = BytePrimitiveArraySerializer.INSTANCE;
        step = Workload.named(stream).steps.get(number);
        record = getRuntimeContext().getState(new ValueStateDescriptor<>("record", bytes));
        if (step.hasParts()) {
            parts = getRuntimeContext().getMapState(new MapStateDescriptor<>("parts", LongSerializer.INSTANCE, bytes));
        }
    }

    public void processElement(Row row, Context context, Collector<Row> out) throws Exception {
        if (step.apply(row, this)) out.collect(row);
    }

    public byte[] get() throws Exception {
        return record.value();
    }

    public void put(byte[] value) throws Exception {
        record.update(value);
    }

    public byte[] get(long part) throws Exception {
        return parts.get(part);
    }

    public void put(long part, byte[] value) throws Exception {
        parts.put(part, value);
    }

    public void delete(long part) throws Exception {
        parts.remove(part);
    }
}
