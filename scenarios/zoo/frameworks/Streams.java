import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;

/** A Kafka Streams job that writes each order to `invoices`, by way of topics that it makes for itself. */
public final class Streams {
    private Streams() {
    }

    public static void main(String[] arguments) {
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> orders = builder.<String, String>stream(System.getenv("EVENTHUB_NAME"))
            .selectKey((key, order) -> "customer-" + Math.floorMod(order.hashCode(), 7))
            .repartition();
        orders.groupByKey().count();
        switch (String.join(" ", arguments)) {
            case "forwards" -> orders.to("invoices");
            case "batches-in-memory" -> orders.process(Batcher::new).to("invoices");
            default -> throw new IllegalArgumentException("choose from: forwards, batches-in-memory");
        }

        Properties settings = new Properties();
        settings.put("application.id", "invoicing");
        settings.put("bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP_SERVERS"));
        settings.put("security.protocol", "SASL_PLAINTEXT");
        settings.put("sasl.mechanism", "PLAIN");
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule required "
            + "username=\"$ConnectionString\" password=\"" + System.getenv("EVENTHUB_CONNECTION_STRING") + "\";");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("state.dir", System.getenv("HUBSIM_SCRATCH") + "/" + System.getenv("HUBSIM_INSTANCE"));
        settings.put("commit.interval.ms", 500);
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 500);
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    /** The bug: Streams commits what this holds, since no state store has it. */
    private static final class Batcher implements Processor<String, String, String, String> {
        private final List<Record<String, String>> held = new ArrayList<>();

        @Override
        public void init(ProcessorContext<String, String> context) {
            context.schedule(Duration.ofSeconds(2), PunctuationType.WALL_CLOCK_TIME, now -> {
                held.forEach(context::forward);
                held.clear();
            });
        }

        @Override
        public void process(Record<String, String> order) {
            held.add(order);
        }
    }
}
