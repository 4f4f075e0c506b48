import java.nio.ByteBuffer;
import java.util.HexFormat;
import java.util.List;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.MemoryRecordsBuilder;
import org.apache.kafka.common.record.internal.Record;

/**
 * Prints logs in message formats v0 and v1. A log is a line "log NAME", and for each message set a line
 * "set BYTES" and the lines "record OFFSET TIMESTAMP KEY VALUE" that Kafka reads from it.
 */
public class Messages {
    private static final long NOON = 1_700_000_000_000L;
    /** The offsets in each set. Compaction has left gaps, also at the start of one. */
    private static final long[][] SETS = {{0, 1, 2, 3, 4, 5}, {8, 9, 13}, {14}, {15, 17, 18}};

    public static void main(String[] args) {
        for (String codec : List.of("none", "gzip", "snappy", "lz4")) {
            print((byte) 0, codec, TimestampType.CREATE_TIME);
            print((byte) 1, codec, TimestampType.CREATE_TIME);
            print((byte) 1, codec, TimestampType.LOG_APPEND_TIME);
        }
    }

    private static void print(byte magic, String codec, TimestampType type) {
        System.out.println("log v" + magic + "-" + codec + "-" + type);
        long base = 0;
        for (long[] offsets : SETS) {
            Compression compression = Compression.of(codec).build();
            MemoryRecordsBuilder builder =
                MemoryRecords.builder(ByteBuffer.allocate(1 << 20), magic, compression, type, base, NOON + base);
            for (long offset : offsets) {
                builder.appendWithOffset(offset, NOON - offset * 7919 % 100, field(offset), field(offset + 1));
                base = offset + 1;
            }
            MemoryRecords set = builder.build();
            System.out.println("set " + hex(set.buffer()));
            for (Record it : set.records()) {
                String fields = hex(it.key()) + " " + hex(it.value());
                System.out.println("record " + it.offset() + " " + it.timestamp() + " " + fields);
            }
        }
    }

    /** Null, empty, short, or longer than a block of any codec. */
    private static byte[] field(long number) {
        if (number % 5 == 0) {
            return null;
        }
        byte[] bytes = new byte[number == 14 ? 70_000 : (int) (number % 4) * 9];
        for (int at = 0; at < bytes.length; at++) {
            bytes[at] = (byte) (at * number / 3);
        }
        return bytes;
    }

    private static String hex(ByteBuffer buffer) {
        if (buffer == null) {
            return "null";
        }
        byte[] bytes = new byte[buffer.remaining()];
        buffer.duplicate().get(bytes);
        return "x" + HexFormat.of().formatHex(bytes);
    }
}
