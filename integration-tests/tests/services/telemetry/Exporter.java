import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.server.telemetry.ClientTelemetryContext;
import org.apache.kafka.server.telemetry.ClientTelemetryExporter;
import org.apache.kafka.server.telemetry.ClientTelemetryExporterProvider;
import org.apache.kafka.server.telemetry.ClientTelemetryPayload;
import org.apache.kafka.shaded.io.opentelemetry.proto.common.v1.KeyValue;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.Metric;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.MetricsData;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.NumberDataPoint;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.ResourceMetrics;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.ScopeMetrics;

/**
 * As a broker's plugin, it parses each push with OpenTelemetry's classes, and writes a line for each point to the
 * file that the property `pushes` names. As a program, it runs Java's three clients until each has pushed.
 */
public final class Exporter implements MetricsReporter, ClientTelemetryExporterProvider {
    public static void main(String[] args) throws InterruptedException {
        Properties settings = new Properties();
        settings.putAll(Map.of("bootstrap.servers", args[0], "client.id", "java", "group.id", "java"));
        Properties shared = new Properties();
        shared.putAll(settings);
        shared.put("group.id", "java-share");
        settings.put("auto.offset.reset", "earliest");
        StringSerializer out = new StringSerializer();
        StringDeserializer in = new StringDeserializer();
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, out, out);
                KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, in, in);
                KafkaShareConsumer<String, String> sharer = new KafkaShareConsumer<>(shared, in, in)) {
            consumer.subscribe(List.of("t"));
            sharer.subscribe(List.of("t"));
            // Once both read, these rounds take several push intervals.
            for (int read = 0, rounds = 0; rounds < 30;) {
                producer.send(new ProducerRecord<>("t", "v"));
                read += consumer.poll(Duration.ofMillis(100)).count();
                consumer.commitSync();
                rounds += sharer.poll(Duration.ofMillis(100)).count() > 0 && read > 0 ? 1 : 0;
                Thread.sleep(100);
            }
        }
    }

    @Override
    public ClientTelemetryExporter clientTelemetryExporter() {
        return this::export;
    }

    private synchronized void export(ClientTelemetryContext context, ClientTelemetryPayload payload) {
        try {
            StringBuilder lines = new StringBuilder();
            for (ResourceMetrics resource : MetricsData.parseFrom(payload.data()).getResourceMetricsList()) {
                String sender = String.join("\t", context.authorizableRequestContext().clientId(),
                        payload.clientInstanceId().toString(), String.valueOf(payload.isTerminating()),
                        text(resource.getResource().getAttributesList()));
                for (ScopeMetrics scope : resource.getScopeMetricsList()) {
                    scope.getMetricsList().forEach(metric -> describe(sender, metric, lines));
                }
            }
            Files.writeString(Path.of(System.getProperty("pushes")), lines, StandardOpenOption.APPEND);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static void describe(String sender, Metric metric, StringBuilder lines) {
        boolean isSum = metric.hasSum();
        String kind = isSum ? metric.getSum().getAggregationTemporality() + "," + metric.getSum().getIsMonotonic()
                : "GAUGE";
        for (NumberDataPoint it : isSum ? metric.getSum().getDataPointsList() : metric.getGauge().getDataPointsList()) {
            lines.append(String.join("\t", sender, metric.getName(), kind, text(it.getAttributesList()),
                    String.valueOf(it.getAsDouble()), String.valueOf(it.getTimeUnixNano()))).append('\n');
        }
    }

    private static String text(List<KeyValue> attributes) {
        return attributes.stream().map(it -> it.getKey() + "=" + it.getValue().getStringValue())
                .collect(Collectors.joining(","));
    }

    @Override
    public void init(List<KafkaMetric> metrics) {
    }

    @Override
    public void metricChange(KafkaMetric metric) {
    }

    @Override
    public void metricRemoval(KafkaMetric metric) {
    }

    @Override
    public void configure(Map<String, ?> configs) {
    }

    @Override
    public void close() {
    }
}
