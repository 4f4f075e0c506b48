import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives the Java client by commands on standard input. See java.rs for their forms. */
public final class Peer {
    private final String servers;
    private final PrintStream out = new PrintStream(
        new java.io.BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);
    private final List<Future<RecordMetadata>> sent = new ArrayList<>();
    private KafkaProducer<byte[], byte[]> producer;

    private Peer(String servers) {
        this.servers = servers;
    }

    public static void main(String[] args) throws Exception {
        Peer peer = new Peer(args[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            peer.run(line.split(" "));
        }
        for (Future<RecordMetadata> result : peer.sent) {
            peer.out.println("sent " + result.get().partition() + " " + result.get().offset());
        }
        peer.out.flush();
        // Producers are not closed, which would abort a transaction that a test wants open.
        System.exit(0);
    }

    private void run(String[] words) {
        switch (words[0]) {
            case "producer" -> startProducer(words);
            case "send" -> send(words);
            case "flush" -> producer.flush();
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "read" -> read(words[1]);
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
    }

    private void startProducer(String[] words) {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", servers));
        for (int i = 1; i < words.length; i++) {
            String[] setting = words[i].split("=");
            settings.put(setting[0], setting[1]);
        }
        producer = new KafkaProducer<>(
            settings, new ByteArraySerializer(), new ByteArraySerializer());
        if (settings.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    private void send(String[] words) {
        Integer partition = words[2].equals("-1") ? null : Integer.valueOf(words[2]);
        var record = new ProducerRecord<>(
            words[1], partition, Long.valueOf(words[4]), decode(words[5]), decode(words[6]));
        for (int i = 7; i < words.length; i += 2) {
            String name = new String(decode(words[i]), StandardCharsets.UTF_8);
            record.headers().add(name, decode(words[i + 1]));
        }
        sent.add(producer.send(record));
    }

    private void read(String topic) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", servers, "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(
                settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                .map(info -> new TopicPartition(topic, info.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                consumer.poll(Duration.ofMillis(100)).forEach(this::print);
            }
        }
    }

    private void print(ConsumerRecord<byte[], byte[]> record) {
        var line = new StringBuilder("read ").append(record.topic());
        line.append(' ').append(record.partition()).append(' ').append(record.offset());
        line.append(' ').append(record.timestamp());
        line.append(encode(record.key())).append(encode(record.value()));
        for (Header header : record.headers()) {
            line.append(encode(header.key().getBytes(StandardCharsets.UTF_8)));
            line.append(encode(header.value()));
        }
        out.println(line);
    }

    private static byte[] decode(String word) {
        return word.equals("null") ? null : HexFormat.of().parseHex(word, 1, word.length());
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? " null" : " x" + HexFormat.of().formatHex(bytes);
    }
}
