import java.nio.file.*;
import java.util.*;

/** Runs a workload over a file of JSON lines, with its state in a map. Arguments: STREAM INPUT OUTPUT */
public class OnHeap {
    private record State(Map<List<Object>, byte[]> all, int step, String key) implements KeyState {
        public byte[] get() {
            return all.get(List.of(step, key));
        }

        public void put(byte[] value) {
            all.put(List.of(step, key), value);
        }

        public byte[] get(long part) {
            return all.get(List.of(step, key, part));
        }

        public void put(long part, byte[] value) {
            all.put(List.of(step, key, part), value);
        }

        public void delete(long part) {
            all.remove(List.of(step, key, part));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload workload = Workload.named(arguments[0]);
        Map<List<Object>, byte[]> all = new HashMap<>();
        List<String> messages = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(arguments[1]))) {
            Row row = workload.read(null, line.getBytes(), 0, 0);
            boolean kept = true;
            for (int i = 0; kept && i < workload.steps.size(); i++) {
                kept = workload.steps.get(i).apply(row, new State(all, i, row.texts[i]));
            }
            if (kept) messages.add(new String(workload.write(row)));
        }
        Files.write(Path.of(arguments[2]), messages);
    }
}
