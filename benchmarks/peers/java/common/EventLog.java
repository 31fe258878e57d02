import java.nio.ByteBuffer;
import java.util.*;

/**
 * The current key's events, numbered from 0, each a few longs. The newest are in the key's main record. Full chunks
 * are parts of its state, numbered from 0 as well. They never change, so those in use are also kept on the heap.
 */
final class EventLog {
    private static final int CHUNK = 16, CACHED_CHUNKS = 100_000;

    private record ChunkId(String key, int number) {}

    private final Map<ChunkId, long[]> cache = new LinkedHashMap<>(1024, 0.75f, true) {
        protected boolean removeEldestEntry(Map.Entry<ChunkId, long[]> eldest) {
            return size() > CACHED_CHUNKS;
        }
    };
    private final int width;
    private final long[] tail;
    private String key;
    private KeyState state;
    private int size, firstChunk, openNumber;
    private long[] open;

    EventLog(int width) {
        this.width = width;
        tail = new long[CHUNK * width];
    }

    void read(ByteBuffer in, String key, KeyState state) {
        this.key = key;
        this.state = state;
        size = in.getInt();
        firstChunk = in.getInt();
        openNumber = -1;
        for (int i = 0; i < size % CHUNK * width; i++) tail[i] = in.getLong();
    }

    void write(ByteBuffer out) {
        out.putInt(size).putInt(firstChunk);
        for (int i = 0; i < size % CHUNK * width; i++) out.putLong(tail[i]);
    }

    int size() {
        return size;
    }

    long get(int event, int column) throws Exception {
        int number = event / CHUNK;
        return (number == size / CHUNK ? tail : chunk(number))[event % CHUNK * width + column];
    }

    void append(long[] event) throws Exception {
        System.arraycopy(event, 0, tail, size % CHUNK * width, width);
        if (++size % CHUNK == 0) {
            ByteBuffer full = ByteBuffer.allocate(8 * tail.length);
            full.asLongBuffer().put(tail);
            state.put(size / CHUNK - 1, full.array());
        }
    }

    void dropBefore(int event) throws Exception {
        for (; firstChunk < event / CHUNK; firstChunk++) {
            state.delete(firstChunk);
            cache.remove(new ChunkId(key, firstChunk));
        }
    }

    private long[] chunk(int number) throws Exception {
        if (number != openNumber) {
            ChunkId id = new ChunkId(key, number);
            open = cache.get(id);
            if (open == null) {
                open = new long[tail.length];
                ByteBuffer.wrap(state.get(number)).asLongBuffer().get(open);
                cache.put(id, open);
            }
            openNumber = number;
        }
        return open;
    }
}
