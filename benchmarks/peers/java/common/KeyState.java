/** The durable state of one step for the current key: a main record, and numbered parts for what outgrows it. */
interface KeyState {
    /** Null for a new key. */
    byte[] get() throws Exception;

    void put(byte[] value) throws Exception;

    /** Null if there is no such part. */
    byte[] get(long part) throws Exception;

    void put(long part, byte[] value) throws Exception;

    void delete(long part) throws Exception;
}
