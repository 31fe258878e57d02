import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * A sliding maximum: the events that no later one has reached, oldest and highest first.
 * For amounts in no particular order, their number is about the logarithm of the window's.
 */
final class Peaks {
    private int[] events = new int[4];
    private long[] amounts = new long[4];
    private int start, end;

    void read(ByteBuffer in) {
        start = end = 0;
        for (int left = in.getInt(); left > 0; left--) push(in.getInt(), in.getLong());
    }

    void write(ByteBuffer out) {
        out.putInt(end - start);
        for (int i = start; i < end; i++) out.putInt(events[i]).putLong(amounts[i]);
    }

    int bytes() {
        return 4 + 12 * (end - start);
    }

    long highest() {
        return amounts[start];
    }

    void dropBefore(int event) {
        while (start < end && events[start] < event) start++;
    }

    void add(int event, long amount) {
        while (end > start && amounts[end - 1] <= amount) end--;
        push(event, amount);
    }

    private void push(int event, long amount) {
        if (end == events.length) {
            events = Arrays.copyOf(events, 2 * end);
            amounts = Arrays.copyOf(amounts, 2 * end);
        }
        events[end] = event;
        amounts[end++] = amount;
    }
}
