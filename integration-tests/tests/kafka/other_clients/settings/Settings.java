import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.common.security.JaasContext;

/**
 * With "keys", prints every key of the clients with its default. With "jaas", reads entries in hex,
 * one a line, and prints the user name and password of each in hex.
 */
public final class Settings {
    private static final HexFormat HEX = HexFormat.of();

    private Settings() { }

    public static void main(String[] args) throws IOException {
        if (args[0].equals("keys")) {
            printKeys();
        } else {
            printCredentials();
        }
    }

    private static void printKeys() {
        Map<String, String> defaults = new TreeMap<>();
        for (ConfigDef all : List.of(
                AdminClientConfig.configDef(), ConsumerConfig.configDef(), ProducerConfig.configDef())) {
            for (ConfigDef.ConfigKey key : all.configKeys().values()) {
                defaults.put(key.name, key.hasDefault() ? show(key.defaultValue) : "");
            }
        }
        defaults.forEach((name, value) -> System.out.println(name + "=" + value));
    }

    private static String show(Object value) {
        if (value instanceof List<?> items) {
            return String.join(",", items.stream().map(Settings::show).toList());
        }
        if (value instanceof Class<?> type) {
            return type.getName();
        }
        return value == null ? "" : value.toString();
    }

    private static void printCredentials() throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Password entry = new Password(new String(HEX.parseHex(line), StandardCharsets.UTF_8));
            JaasContext context = JaasContext.loadClientContext(Map.of("sasl.jaas.config", entry));
            Map<String, ?> options = context.configurationEntries().get(0).getOptions();
            System.out.println(hex(options.get("username")) + " " + hex(options.get("password")));
        }
    }

    private static String hex(Object text) {
        return HEX.formatHex(text.toString().getBytes(StandardCharsets.UTF_8));
    }
}
