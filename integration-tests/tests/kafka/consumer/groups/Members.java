import java.io.PrintStream;
import java.lang.reflect.Method;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import net.sourceforge.argparse4j.inf.ArgumentParser;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.tools.VerifiableConsumer;

/**
 * Runs many of Kafka's VerifiableConsumer in one JVM. The records of a topic are its commands:
 * "start NAME ARGUMENTS" and "stop NAME". Each line of output starts with a name and a time.
 */
public final class Members {
    private static final PrintStream OUT = System.out;

    private Members() {
    }

    public static void main(String[] args) throws Exception {
        Map<String, VerifiableConsumer> members = new HashMap<>();
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var commands = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            commands.assign(List.of(new TopicPartition(args[1], 0)));
            commands.seekToBeginning(commands.assignment());
            OUT.println("ready");
            while (true) {
                for (ConsumerRecord<String, String> command : commands.poll(Duration.ofSeconds(1))) {
                    String[] words = command.value().split(" ");
                    if (words[0].equals("start")) {
                        members.put(words[1], start(words[1], Arrays.copyOfRange(words, 2, words.length)));
                    } else {
                        new Thread(members.remove(words[1])::close).start();
                    }
                }
            }
        }
    }

    private static VerifiableConsumer start(String name, String[] arguments) throws Exception {
        // A member prints to whatever System.out was when it was made.
        System.setOut(new PrintStream(OUT) {
            @Override
            public void println(String line) {
                OUT.println(name + " " + ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()) + " " + line);
            }
        });
        // The constructor differs between releases, and the command line does not.
        Method parser = VerifiableConsumer.class.getDeclaredMethod("argParser");
        parser.setAccessible(true);
        VerifiableConsumer member = VerifiableConsumer.createFromArgs((ArgumentParser) parser.invoke(null), arguments);
        new Thread(member::run).start();
        return member;
    }
}
