/** One transaction on its way through a workload's steps. Flink takes it for a POJO. */
public class Row {
    public byte[] recordKey;
    public int partition;
    public long offset;
    public long time;
    /** The key of each step, in their order, and then other text. */
    public String[] texts;
    /** Fields and history features, in places that the workload chooses. NaN is missing. */
    public double[] numbers;
}
