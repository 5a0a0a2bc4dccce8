import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** An ordinary application on Kafka's Java client. application.py describes its commands. */
public final class Application {
  private static final String TOPIC = System.getenv("EVENTHUB_NAME");

  private Application() {}

  public static void main(String[] arguments) throws Exception {
    List<String> values = List.of(arguments).subList(1, arguments.length);
    switch (arguments[0]) {
      case "produce" -> produce(values);
      case "transact" -> transact(values);
      default -> consume();
    }
  }

  private static Map<String, Object> settings(Map<String, Object> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.put("bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP_SERVERS"));
    settings.put("security.protocol", "SASL_PLAINTEXT");
    settings.put("sasl.mechanism", "PLAIN");
    settings.put(
        "sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required"
            + " username=\"$ConnectionString\" password=\""
            + System.getenv("EVENTHUB_CONNECTION_STRING")
            + "\";");
    return settings;
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> more) {
    return new KafkaProducer<>(settings(more), new StringSerializer(), new StringSerializer());
  }

  private static void produce(List<String> values) throws Exception {
    List<String> codecs = List.of("gzip", "snappy", "lz4", "zstd");
    for (int partition = 0; partition < codecs.size(); partition++) {
      try (var producer = producer(Map.of("compression.type", codecs.get(partition)))) {
        for (String value : values) {
          producer.send(new ProducerRecord<>(TOPIC, partition, null, value)).get();
        }
      }
    }
  }

  private static void transact(List<String> values) throws Exception {
    try (var producer = producer(Map.of("transactional.id", "application"))) {
      producer.initTransactions();
      for (String value : values) {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(TOPIC, 0, null, value)).get();
        if (value.startsWith("abort")) {
          producer.abortTransaction();
        } else {
          producer.commitTransaction();
        }
      }
    }
  }

  private static void consume() {
    var settings =
        settings(
            Map.of(
                "group.id", System.getenv("EVENTHUB_CONSUMER_GROUP"),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "isolation.level", "read_committed",
                "session.timeout.ms", 10_000,
                "heartbeat.interval.ms", 300));
    var consumer =
        new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    Thread main = Thread.currentThread();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(consumer, main)));
    try (consumer) {
      consumer.subscribe(List.of(TOPIC), new Announcer());
      while (true) {
        var records = consumer.poll(Duration.ofSeconds(1));
        for (var record : records) {
          System.out.println("got " + record.partition() + " " + record.value());
        }
        try {
          consumer.commitSync();
        } catch (RebalanceInProgressException rebalancing) {
          System.err.println("not committed: " + rebalancing.getMessage());
        }
      }
    } catch (WakeupException stopped) {
      System.err.println("stopped");
    }
  }

  private static void stop(KafkaConsumer<?, ?> consumer, Thread main) {
    consumer.wakeup();
    try {
      main.join();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private static final class Announcer implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      System.out.println("assigned " + partitions.size());
    }
  }
}
