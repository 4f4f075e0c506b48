import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.MetadataRequest;
import org.apache.kafka.common.requests.MetadataResponse;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Tells what Kafka's own client sees of a cluster. The first argument names the task. */
public final class Judge {
    private static final String TOPIC = "judged";

    private Judge() {
    }

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "write" -> write(args[1], List.of(args).subList(2, args.length));
            case "read" -> read(args[1], Integer.parseInt(args[2]));
            case "watch" -> watch(args[1]);
            case "describe" -> brokers(args[1]).forEach(node -> System.out.println(
                node.id() + " " + node.host() + ":" + node.port() + " " + node.rack()));
            case "echo" -> {
                System.in.transferTo(System.out);
                Files.copy(Path.of(args[1]), System.out);
                System.out.flush();
            }
            case "listen" -> listen();
            case "await-close" -> awaitClose(Integer.parseInt(args[1]));
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    /** Writes each codec's name in that codec. Three of them load native code. */
    private static void write(String servers, List<String> codecs) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", servers))) {
            NewTopic topic = new NewTopic(TOPIC, 1, (short) 3);
            System.out.println("replicas " + admin.createTopics(List.of(topic)).replicationFactor(TOPIC).get());
        }
        for (String codec : codecs) {
            Map<String, Object> config =
                Map.of("bootstrap.servers", servers, "compression.type", codec, "acks", "all");
            try (KafkaProducer<String, String> producer =
                     new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                producer.send(new ProducerRecord<>(TOPIC, codec)).get();
            }
        }
    }

    private static void read(String servers, int count) {
        Map<String, Object> config = Map.of("bootstrap.servers", servers, "auto.offset.reset", "earliest");
        try (KafkaConsumer<String, String> consumer =
                 new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(new TopicPartition(TOPIC, 0)));
            int seen = 0;
            while (seen < count) {
                ConsumerRecords<String, String> records = consumer.poll(Duration.ofSeconds(1));
                records.forEach(record -> System.out.println(record.value()));
                seen += records.count();
            }
        }
    }

    /** Prints the ids of the live brokers whenever they change. */
    private static void watch(String address) throws Exception {
        Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("shutdown hook")));
        List<Integer> last = List.of();
        while (true) {
            List<Integer> ids = brokers(address).stream().map(Node::id).sorted().toList();
            if (!ids.equals(last)) {
                System.out.println(ids);
            }
            last = ids;
            Thread.sleep(50);
        }
    }

    /** Asks this very broker, where an Admin would choose one by its advertised address. */
    private static Collection<Node> brokers(String address) throws Exception {
        String[] parts = address.split(":");
        try (Socket socket = new Socket(parts[0], Integer.parseInt(parts[1]))) {
            short version = 9;
            RequestHeader header = new RequestHeader(ApiKeys.METADATA, version, "judge", 1);
            MetadataRequest body = new MetadataRequest.Builder(List.of(), false).build(version);
            ByteBuffer request = RequestUtils.serialize(header.data(), header.headerVersion(), body.data(), version);
            DataOutputStream out = new DataOutputStream(socket.getOutputStream());
            out.writeInt(request.remaining());
            out.write(request.array(), request.arrayOffset(), request.remaining());
            DataInputStream in = new DataInputStream(socket.getInputStream());
            ByteBuffer reply = ByteBuffer.wrap(in.readNBytes(in.readInt()));
            return ((MetadataResponse) AbstractResponse.parseResponse(reply, header)).brokers();
        }
    }

    private static void listen() throws Exception {
        try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            System.out.println(server.getLocalPort());
            try (Socket peer = server.accept()) {
                peer.getOutputStream().write(1);
                peer.getInputStream().read();
            }
        }
    }

    private static void awaitClose(int port) throws Exception {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.getInputStream().read();
            System.out.println("connected");
            socket.getInputStream().read();
        }
    }
}
