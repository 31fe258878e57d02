import java.nio.ByteBuffer;

/**
 * How often each value occurs in the current key's window. The first few values are in the key's main record,
 * and each further one is a part of its state, so that only keys with many values pay for a look-up.
 */
final class Tally {
    private static final int INLINE = 24;

    private final long[] values = new long[INLINE];
    private final int[] counts = new int[INLINE];
    private int inline, spilled;
    private KeyState state;

    /** Stands for a value of one of a key's tallies. It is negative, and so never the number of a log's chunk. */
    static long digest(String value, int tally) {
        long hash = tally + 1;
        for (int i = 0; i < value.length(); i++) {
            hash = (hash ^ value.charAt(i)) * 0x9E3779B97F4A7C15L;
            hash ^= hash >>> 32;
        }
        return hash | Long.MIN_VALUE;
    }

    void read(ByteBuffer in, KeyState state) {
        this.state = state;
        inline = in.get();
        spilled = in.getInt();
        for (int i = 0; i < inline; i++) {
            values[i] = in.getLong();
            counts[i] = in.getInt();
        }
    }

    void write(ByteBuffer out) {
        out.put((byte) inline).putInt(spilled);
        for (int i = 0; i < inline; i++) out.putLong(values[i]).putInt(counts[i]);
    }

    int distinct() {
        return inline + spilled;
    }

    /** Count a value in (1) or out (-1), and return its count from before. */
    int change(long value, int by) throws Exception {
        for (int i = 0; i < inline; i++) {
            if (values[i] == value) return changeInline(i, by);
        }
        byte[] stored = spilled == 0 ? null : state.get(value);
        if (stored == null && inline < INLINE) {
            values[inline] = value;
            counts[inline++] = by;
            return 0;
        }
        int before = stored == null ? 0 : ByteBuffer.wrap(stored).getInt();
        if (before == 0) spilled++;
        if (before + by == 0) {
            spilled--;
            state.delete(value);
        } else {
            state.put(value, ByteBuffer.allocate(4).putInt(before + by).array());
        }
        return before;
    }

    private int changeInline(int place, int by) {
        int before = counts[place];
        if ((counts[place] += by) == 0) {
            values[place] = values[--inline];
            counts[place] = counts[inline];
        }
        return before;
    }
}
