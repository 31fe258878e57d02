import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Objects;

/** A count and a mean over three windows. A key's state is a time and an amount for each event in the longest. */
final class Windows extends Workload {
    private static final int[] DAYS = {1, 7, 30};
    private static final String[] FEATURES = {"count_1d", "mean_1d", "count_7d", "mean_7d", "count_30d", "mean_30d"};
    private static final SerializedString[][] NAMES = {names("customer_%s", FEATURES), names("terminal_%s", FEATURES)};
    private static final int CUSTOMER = 0, TERMINAL = 1, AMOUNT = 2 * FEATURES.length;

    Windows() {
        super(TERMINAL + 1, AMOUNT + 1, new Slide(0), new Slide(FEATURES.length));
    }

    private record Slide(int firstFeature) implements Step {
        public boolean keysRepeat() {
            return true;
        }

        public boolean apply(Row row, KeyState state) throws Exception {
            byte[] events = Objects.requireNonNullElse(state.get(), new byte[0]);
            ByteBuffer pairs = ByteBuffer.wrap(events);
            int start = events.length, feature = firstFeature;
            double total = 0;
            for (int days : DAYS) {
                for (; start > 0 && pairs.getLong(start - 16) >= row.time - days * 86_400L; start -= 16) {
                    total += pairs.getDouble(start - 8);
                }
                int count = (events.length - start) / 16;
                row.numbers[feature++] = count;
                row.numbers[feature++] = total / count;
            }
            int kept = events.length - start;
            ByteBuffer next = ByteBuffer.allocate(kept + 16).put(events, start, kept);
            state.put(next.putLong(row.time).putDouble(row.numbers[AMOUNT]).array());
            return true;
        }
    }

    void readField(String name, JsonParser in, Row row) throws IOException {
        switch (name) {
            case "TX_DATETIME" -> row.time = in.getLongValue();
            case "CUSTOMER_ID" -> row.texts[CUSTOMER] = in.getText();
            case "TERMINAL_ID" -> row.texts[TERMINAL] = in.getText();
            case "TX_AMOUNT" -> row.numbers[AMOUNT] = in.getDoubleValue();
            default -> in.skipChildren();
        }
    }

    void writeFeatures(Row row, JsonGenerator out) throws IOException {
        out.writeNumberField("TX_AMOUNT", row.numbers[AMOUNT]);
        int feature = 0;
        for (SerializedString[] names : NAMES) {
            for (SerializedString name : names) writeNumber(out, name, row.numbers[feature++]);
        }
    }
}
