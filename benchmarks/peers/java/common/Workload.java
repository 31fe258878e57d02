import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.*;
import java.util.List;

/** A spec's features and no model, for either Java peer: JSON in, keyed steps, JSON out. One thread uses it. */
abstract class Workload {
    private static final JsonFactory JSON = JsonFactory.builder()
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();

    private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private final int texts, numbers;
    /** Step i is keyed by a row's text i. */
    final List<Step> steps;

    Workload(int texts, int numbers, Step... steps) {
        this.texts = texts;
        this.numbers = numbers;
        this.steps = List.of(steps);
    }

    static Workload named(String name) {
        return switch (name) {
            case "drafted" -> new Drafted();
            case "accounts" -> new Accounts();
            case "windows" -> new Windows();
            default -> throw new IllegalArgumentException("no workload is named " + name);
        };
    }

    abstract void readField(String name, JsonParser in, Row row) throws IOException;

    abstract void writeFeatures(Row row, JsonGenerator out) throws IOException;

    Row read(byte[] key, byte[] value, int partition, long offset) throws IOException {
        Row row = new Row();
        row.recordKey = key;
        row.partition = partition;
        row.offset = offset;
        row.texts = new String[texts];
        row.numbers = new double[numbers];
        try (JsonParser in = JSON.createParser(value)) {
            in.nextToken();
            for (String name; (name = in.nextFieldName()) != null; ) {
                in.nextToken();
                readField(name, in, row);
            }
        }
        return row;
    }

    byte[] write(Row row) {
        buffer.reset();
        try (JsonGenerator out = JSON.createGenerator(buffer)) {
            out.writeStartObject();
            out.writeObjectFieldStart("source");
            out.writeNumberField("partition", row.partition);
            out.writeNumberField("offset", row.offset);
            out.writeEndObject();
            out.writeObjectFieldStart("features");
            writeFeatures(row, out);
            out.writeEndObject();
            out.writeEndObject();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return buffer.toByteArray();
    }

    /** Names that are encoded once: each of the words, put into the pattern. */
    static SerializedString[] names(String pattern, String... words) {
        SerializedString[] names = new SerializedString[words.length];
        for (int i = 0; i < words.length; i++) names[i] = new SerializedString(pattern.formatted(words[i]));
        return names;
    }

    /** Whole numbers take the quicker way, and what is not finite is missing. */
    static void writeNumber(JsonGenerator out, SerializedString name, double value) throws IOException {
        out.writeFieldName(name);
        if (value == (long) value) out.writeNumber((long) value);
        else if (Double.isFinite(value)) out.writeNumber(value);
        else out.writeNull();
    }
}
