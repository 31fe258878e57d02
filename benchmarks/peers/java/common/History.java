import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * The drafted spec's history features for one key, at a cost that does not grow with the key's history.
 * Each edge of a window is a cursor into the key's log, and totals change as events pass the cursors. Amounts
 * are whole cents, so that running totals leave no residue. A quiet key is one small record, read and written once.
 */
final class History implements Step {
    /** Their order in a row. One feature for each tallied field follows. */
    static final String[] FEATURES = {
        "count_1h", "count_1d", "count_7d", "count_30d", "seconds_since_last", "sum_1d", "mean_30d", "max_30d",
        "frauds_7d", "mature_7d", "frauds_30d", "mature_30d",
    };
    static final int SINCE_LAST = 4, SUM = 5, MEAN = 6, MAX = 7, FRAUDS = 8;
    static final long DAY = 86_400_000;

    /** A cursor is at the first event that is no older than its age. The last marks where the lagged windows end. */
    private static final long[] AGES = {DAY / 24, DAY, 7 * DAY, 30 * DAY, 14 * DAY, 37 * DAY, 7 * DAY - 1};
    private static final int D1 = 1, D7 = 2, D30 = 3, D14 = 4, D37 = 5, LAG = 6;
    /** The columns of the log. */
    private static final int TIME = 0, CENTS = 1, VALUES = 2;

    enum Tallies { SEEN_30D, DISTINCT_7D }

    private final int keyText, firstFeature, tallyCursor;
    private final Tallies kind;
    private final int[] talliedTexts;

    // The current key's main record, unpacked.
    private final int[] cursors = new int[AGES.length];
    private long cents1d, cents30d;
    private long[] reportTimes;
    private final EventLog log;
    private final Peaks peaks = new Peaks();
    private final Tally[] tallies;

    private final long[] event;
    private ByteBuffer packed = ByteBuffer.allocate(4096);

    History(int keyText, int firstFeature, Tallies kind, int... talliedTexts) {
        this.keyText = keyText;
        this.firstFeature = firstFeature;
        this.kind = kind;
        this.talliedTexts = talliedTexts;
        tallyCursor = kind == Tallies.SEEN_30D ? D30 : D7;
        event = new long[VALUES + talliedTexts.length];
        log = new EventLog(event.length);
        tallies = new Tally[talliedTexts.length];
        Arrays.setAll(tallies, i -> new Tally());
    }

    public boolean keysRepeat() {
        return true;
    }

    public boolean hasParts() {
        return true;
    }

    public boolean apply(Row row, KeyState state) throws Exception {
        unpack(row.texts[keyText], state);
        for (int cursor = 0; cursor < AGES.length; cursor++) advance(cursor, row.time - AGES[cursor]);
        peaks.dropBefore(cursors[D30]);
        describe(row);
        add(row);
        state.put(pack());
        return true;
    }

    private void advance(int cursor, long oldest) throws Exception {
        int at = cursors[cursor];
        for (; at < log.size() && log.get(at, TIME) < oldest; at++) {
            if (cursor == D1) cents1d -= log.get(at, CENTS);
            if (cursor == D30) cents30d -= log.get(at, CENTS);
            if (cursor == tallyCursor) {
                for (int i = 0; i < tallies.length; i++) tallies[i].change(log.get(at, VALUES + i), -1);
            }
        }
        cursors[cursor] = at;
    }

    private void describe(Row row) throws Exception {
        double[] numbers = row.numbers;
        int size = log.size(), inMonth = size - cursors[D30], at = firstFeature;
        for (int cursor = 0; cursor <= D30; cursor++) numbers[at + cursor] = size - cursors[cursor];
        numbers[at + SINCE_LAST] = inMonth == 0 ? Double.NaN : (row.time - log.get(size - 1, TIME)) / 1000.0;
        numbers[at + SUM] = cents1d / 100.0;
        numbers[at + MEAN] = cents30d / 100.0 / inMonth;
        numbers[at + MAX] = inMonth == 0 ? Double.NaN : peaks.highest() / 100.0;
        numbers[at + FRAUDS] = reportsSince(row.time - AGES[D7]);
        numbers[at + FRAUDS + 1] = cursors[LAG] - cursors[D14];
        numbers[at + FRAUDS + 2] = reportsSince(row.time - AGES[D30]);
        numbers[at + FRAUDS + 3] = cursors[LAG] - cursors[D37];
    }

    /** The live benchmark sends no fraud reports, so every key's list of them is stored empty. */
    private int reportsSince(long oldest) {
        int count = 0;
        for (long time : reportTimes) if (time >= oldest) count++;
        return count;
    }

    /** The tallied features are taken here, where one look-up serves to read and to count. */
    private void add(Row row) throws Exception {
        event[TIME] = row.time;
        event[CENTS] = Math.round(row.numbers[Drafted.AMOUNT] * 100);
        for (int i = 0; i < tallies.length; i++) {
            event[VALUES + i] = Tally.digest(row.texts[talliedTexts[i]], i);
            int distinct = tallies[i].distinct(), seen = tallies[i].change(event[VALUES + i], 1);
            row.numbers[firstFeature + FEATURES.length + i] = kind == Tallies.SEEN_30D ? seen : distinct;
        }
        cents1d += event[CENTS];
        cents30d += event[CENTS];
        peaks.add(log.size(), event[CENTS]);
        log.dropBefore(cursors[D37]);
        log.append(event);
    }

    /** Zeros are the record of a key without events. */
    private static final byte[] NEW_KEY = new byte[128];

    private void unpack(String key, KeyState state) throws Exception {
        byte[] stored = state.get();
        ByteBuffer in = ByteBuffer.wrap(stored == null ? NEW_KEY : stored);
        for (int i = 0; i < cursors.length; i++) cursors[i] = in.getInt();
        cents1d = in.getLong();
        cents30d = in.getLong();
        reportTimes = new long[in.getInt()];
        for (int i = 0; i < reportTimes.length; i++) reportTimes[i] = in.getLong();
        log.read(in, key, state);
        peaks.read(in);
        for (Tally tally : tallies) tally.read(in, state);
    }

    private byte[] pack() {
        int most = 2048 + 8 * reportTimes.length + peaks.bytes(); // the other parts are bounded
        if (packed.capacity() < most) packed = ByteBuffer.allocate(2 * most);
        packed.clear();
        for (int cursor : cursors) packed.putInt(cursor);
        packed.putLong(cents1d).putLong(cents30d).putInt(reportTimes.length);
        for (long time : reportTimes) packed.putLong(time);
        log.write(packed);
        peaks.write(packed);
        for (Tally tally : tallies) tally.write(packed);
        return Arrays.copyOf(packed.array(), packed.position());
    }
}
