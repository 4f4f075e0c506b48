import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.MessageFormatter;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.tools.consumer.GroupMetadataMessageFormatter;
import org.apache.kafka.tools.consumer.OffsetsMessageFormatter;

/** Prints __consumer_offsets through Kafka's formatters. The console consumer would add a group. */
public final class Formatted {
    private static final String TOPIC = "__consumer_offsets";

    private Formatted() {
    }

    public static void main(String[] args) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", args[0], "isolation.level", "read_committed");
        List<MessageFormatter> formatters =
            List.of(new OffsetsMessageFormatter(), new GroupMetadataMessageFormatter());
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        try (KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            int count = consumer.partitionsFor(TOPIC).size();
            for (int index = 0; index < count; index++) {
                TopicPartition partition = new TopicPartition(TOPIC, index);
                consumer.assign(List.of(partition));
                consumer.seekToBeginning(List.of(partition));
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                while (consumer.position(partition) < end) {
                    for (ConsumerRecord<byte[], byte[]> it : consumer.poll(Duration.ofMillis(100))) {
                        formatters.forEach(formatter -> formatter.writeTo(it, System.out));
                    }
                }
            }
        }
        System.out.flush();
    }
}
