/** The work under one key of a transaction. Events must come in the order of their times. */
interface Step {
    /** Add this key's features to the row, and the row to the key's state. False drops the row. */
    boolean apply(Row row, KeyState state) throws Exception;

    /** Whether keys come back often enough for a cache of records to pay. */
    default boolean keysRepeat() {
        return false;
    }

    /** Whether it ever uses the numbered parts of its state. */
    default boolean hasParts() {
        return false;
    }
}
