import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.UUID;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** For each line "FORMAT TEXT", prints in hex what the Java client's serializer makes of it. */
public final class Formats {
    private Formats() { }

    public static void main(String[] args) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ", 2);
            byte[] bytes = serialize(words[0], words[1]);
            System.out.println(bytes == null ? "null" : HexFormat.of().formatHex(bytes));
        }
    }

    private static byte[] serialize(String format, String text) {
        return switch (format) {
            case "bytes" -> with(Serdes.ByteArray(), HexFormat.of().parseHex(text));
            case "string" -> with(Serdes.String(), text.equals("null") ? null : text);
            case "short" -> with(Serdes.Short(), Short.valueOf(text));
            case "int" -> with(Serdes.Integer(), Integer.valueOf(text));
            case "long" -> with(Serdes.Long(), text.equals("null") ? null : Long.valueOf(text));
            case "float" -> with(Serdes.Float(), Float.valueOf(text));
            case "float-bits" -> with(Serdes.Float(), Float.intBitsToFloat(Integer.parseUnsignedInt(text)));
            case "double" -> with(Serdes.Double(), Double.valueOf(text));
            case "double-bits" -> with(Serdes.Double(), Double.longBitsToDouble(Long.parseUnsignedLong(text)));
            case "boolean" -> with(Serdes.Boolean(), Boolean.valueOf(text));
            case "uuid" -> {
                long[] halves = Arrays.stream(text.split(" ")).mapToLong(Long::parseUnsignedLong).toArray();
                yield with(Serdes.UUID(), new UUID(halves[0], halves[1]));
            }
            case "void" -> with(Serdes.Void(), null);
            default -> throw new IllegalArgumentException(format);
        };
    }

    private static <T> byte[] with(Serde<T> serde, T value) {
        return serde.serializer().serialize("t", value);
    }
}
