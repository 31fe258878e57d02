import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.nio.ByteBuffer;

/** The built-in paysim spec. A key's state is its totals. */
final class Accounts extends Workload {
    private static final int SENDER = 0, RECEIVER = 1, TYPE = 2;
    private static final int AMOUNT = 0, OLD = 1, NEW = 2, DEST_OLD = 3, DEST_NEW = 4;
    private static final int COUNT = 5, MEAN = 6, DEST_COUNT = 7;
    private static final String[] TYPES = {"CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER"};
    private static final SerializedString[] TYPE_NAMES = names("type_%s", TYPES);

    Accounts() {
        super(TYPE + 1, DEST_COUNT + 1, Accounts::send, Accounts::receive);
    }

    private static boolean send(Row row, KeyState state) throws Exception {
        byte[] sent = state.get();
        long count = sent == null ? 0 : ByteBuffer.wrap(sent).getLong(0);
        double total = sent == null ? 0 : ByteBuffer.wrap(sent).getDouble(8);
        row.numbers[COUNT] = count;
        row.numbers[MEAN] = count == 0 ? 0 : total / count;
        state.put(ByteBuffer.allocate(16).putLong(count + 1).putDouble(total + row.numbers[AMOUNT]).array());
        return true;
    }

    private static boolean receive(Row row, KeyState state) throws Exception {
        byte[] received = state.get();
        long count = received == null ? 0 : ByteBuffer.wrap(received).getLong();
        row.numbers[DEST_COUNT] = count;
        state.put(ByteBuffer.allocate(8).putLong(count + 1).array());
        return true;
    }

    void readField(String name, JsonParser in, Row row) throws IOException {
        switch (name) {
            case "type" -> row.texts[TYPE] = in.getText();
            case "nameOrig" -> row.texts[SENDER] = in.getText();
            case "nameDest" -> row.texts[RECEIVER] = in.getText();
            case "amount" -> row.numbers[AMOUNT] = in.getDoubleValue();
            case "oldbalanceOrg" -> row.numbers[OLD] = in.getDoubleValue();
            case "newbalanceOrig" -> row.numbers[NEW] = in.getDoubleValue();
            case "oldbalanceDest" -> row.numbers[DEST_OLD] = in.getDoubleValue();
            case "newbalanceDest" -> row.numbers[DEST_NEW] = in.getDoubleValue();
            default -> in.skipChildren();
        }
    }

    void writeFeatures(Row row, JsonGenerator out) throws IOException {
        double amount = row.numbers[AMOUNT], old = row.numbers[OLD], now = row.numbers[NEW];
        double destOld = row.numbers[DEST_OLD], destNow = row.numbers[DEST_NEW];
        out.writeNumberField("amount", amount);
        out.writeNumberField("orig_prior_txn_count", (long) row.numbers[COUNT]);
        out.writeNumberField("orig_prior_txn_amount_mean", row.numbers[MEAN]);
        out.writeNumberField("dest_prior_txn_count", (long) row.numbers[DEST_COUNT]);
        out.writeNumberField("amount_to_oldbalanceOrg_ratio", amount / (old + 1));
        out.writeNumberField("amount_to_oldbalanceDest_ratio", amount / (destOld + 1));
        out.writeNumberField("orig_balance_delta_ratio", (old - now) / (old + 1));
        out.writeNumberField("dest_balance_delta_ratio", (destNow - destOld) / (destOld + 1));
        out.writeBooleanField("orig_balance_consistent", Math.abs(old - amount - now) < 0.01);
        out.writeBooleanField("dest_balance_consistent", Math.abs(destOld + amount - destNow) < 0.01);
        out.writeBooleanField("orig_zero_after_flag", old > 0 && now == 0);
        out.writeBooleanField("dest_zero_stays_zero_flag", destOld == 0 && destNow == 0 && amount > 0);
        out.writeBooleanField("dest_is_merchant", row.texts[RECEIVER].startsWith("M"));
        out.writeBooleanField("orig_equals_dest", row.texts[SENDER].equals(row.texts[RECEIVER]));
        for (int i = 0; i < TYPES.length; i++) {
            out.writeFieldName(TYPE_NAMES[i]);
            out.writeBoolean(TYPES[i].equals(row.texts[TYPE]));
        }
    }
}
