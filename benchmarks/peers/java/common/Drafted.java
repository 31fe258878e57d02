import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.time.LocalDate;
import java.util.*;

/** The spec that init drafts for card payments: repeated ids are dropped, and three keys have a history each. */
final class Drafted extends Workload {
    private static final int ID = 0, CARD = 1, MERCHANT = 2, DEVICE = 3;
    /** A row's numbers are the amount, and then a block of History's features for each key. */
    static final int AMOUNT = 0;
    private static final int BLOCK = History.FEATURES.length + 2;
    private static final Key[] KEYS = {
        new Key(CARD, "card_id", "seen_merchant_id", "seen_device_id"),
        new Key(MERCHANT, "merchant_id", "distinct_card_id_7d"),
        new Key(DEVICE, "device_id", "distinct_card_id_7d"),
    };
    private static final SerializedString[] CLOCK = names("created_at_%s", "hour_sin", "hour_cos", "is_weekend");
    private static final byte[] PRESENT = {1};

    private static final class Key {
        final int block;
        final SerializedString[] history, ratios, rates;

        Key(int text, String field, String... tallies) {
            List<String> features = new ArrayList<>(List.of(History.FEATURES));
            features.addAll(List.of(tallies));
            block = block(text);
            history = names(field + "_%s", features.toArray(String[]::new));
            ratios = names("amount_over_" + field + "_%s", "mean", "max");
            rates = names(field + "_fraud_rate_%s", "7d", "30d");
        }
    }

    Drafted() {
        super(DEVICE + 1, block(DEVICE) + BLOCK,
                Drafted::isNew,
                new History(CARD, block(CARD), History.Tallies.SEEN_30D, MERCHANT, DEVICE),
                new History(MERCHANT, block(MERCHANT), History.Tallies.DISTINCT_7D, CARD),
                new History(DEVICE, block(DEVICE), History.Tallies.DISTINCT_7D, CARD));
    }

    private static int block(int key) {
        return AMOUNT + 1 + (key - CARD) * BLOCK;
    }

    /** Ids are never forgotten, which spares the peers the work of a horizon. */
    private static boolean isNew(Row row, KeyState state) throws Exception {
        if (state.get() != null) return false;
        state.put(PRESENT);
        return true;
    }

    void readField(String name, JsonParser in, Row row) throws IOException {
        switch (name) {
            case "payment_id" -> row.texts[ID] = in.getText();
            case "created_at" -> row.time = milliseconds(in.getText());
            case "card_id" -> row.texts[CARD] = in.getText();
            case "merchant_id" -> row.texts[MERCHANT] = in.getText();
            case "device_id" -> row.texts[DEVICE] = in.getText();
            case "amount" -> row.numbers[AMOUNT] = in.getDoubleValue();
            default -> in.skipChildren();
        }
    }

    /** Reads only the stream's own layout, 2026-03-01T12:00:00.000Z, and so avoids a general parser. */
    private static long milliseconds(String time) {
        long day = LocalDate.of(digits(time, 0, 4), digits(time, 5, 7), digits(time, 8, 10)).toEpochDay();
        long minute = (day * 24 + digits(time, 11, 13)) * 60 + digits(time, 14, 16);
        return (minute * 60 + digits(time, 17, 19)) * 1000 + digits(time, 20, 23);
    }

    private static int digits(String text, int start, int end) {
        return Integer.parseInt(text, start, end, 10);
    }

    void writeFeatures(Row row, JsonGenerator out) throws IOException {
        double[] numbers = row.numbers;
        for (Key key : KEYS) {
            for (int i = 0; i < key.history.length; i++) writeNumber(out, key.history[i], numbers[key.block + i]);
            writeNumber(out, key.ratios[0], numbers[AMOUNT] / numbers[key.block + History.MEAN]);
            writeNumber(out, key.ratios[1], numbers[AMOUNT] / numbers[key.block + History.MAX]);
            for (int i = 0, frauds = key.block + History.FRAUDS; i < key.rates.length; i++, frauds += 2) {
                writeNumber(out, key.rates[i], numbers[frauds] / (numbers[frauds + 1] + 1));
            }
        }
        double angle = 2 * Math.PI * (row.time % History.DAY) / History.DAY;
        writeNumber(out, CLOCK[0], Math.sin(angle));
        writeNumber(out, CLOCK[1], Math.cos(angle));
        out.writeFieldName(CLOCK[2]);
        out.writeBoolean((row.time / History.DAY + 3) % 7 >= 5); // the epoch was a Thursday
    }
}
