import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.MessageUtil;

/** Encodes each line of "schema version json" with the group coordinator's own classes, as hex. */
public final class Encode {
    private static final String PACKAGE = "org.apache.kafka.coordinator.group.generated.";

    private Encode() {
    }

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        BufferedReader input =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ", 3);
            short version = Short.parseShort(words[1]);
            Message message = (Message) Class.forName(PACKAGE + words[0] + "JsonConverter")
                .getMethod("read", JsonNode.class, short.class)
                .invoke(null, new ObjectMapper().readTree(words[2]), version);
            byte[] bytes = MessageUtil.toVersionPrefixedBytes(version, message);
            System.out.println(HexFormat.of().formatHex(bytes));
        }
    }
}
