import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.SparkSession;

/** A Spark Structured Streaming job that writes each order to `invoices`. */
public final class Spark {
    private Spark() {
    }

    public static void main(String[] arguments) throws Exception {
        String checkpoints = System.getenv("HUBSIM_SCRATCH") + switch (String.join(" ", arguments)) {
            case "forwards" -> "/checkpoints";
            // The bug: each start has a place of its own, and so begins at the end.
            case "forgets-its-place" -> "/checkpoints-" + ProcessHandle.current().pid();
            default -> throw new IllegalArgumentException("choose from: forwards, forgets-its-place");
        };
        Map<String, String> kafka = new HashMap<>();
        kafka.put("kafka.bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP_SERVERS"));
        kafka.put("kafka.security.protocol", "SASL_PLAINTEXT");
        kafka.put("kafka.sasl.mechanism", "PLAIN");
        kafka.put("kafka.sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule required "
            + "username=\"$ConnectionString\" password=\"" + System.getenv("EVENTHUB_CONNECTION_STRING") + "\";");

        SparkSession spark = SparkSession.builder().master("local[2]")
            .config("spark.ui.enabled", false)
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.local.dir", System.getenv("HUBSIM_SCRATCH"))
            .config("spark.log.level", "ERROR")
            .getOrCreate();
        spark.readStream().format("kafka").options(kafka)
            .option("subscribe", System.getenv("EVENTHUB_NAME"))
            .option("startingOffsets", arguments[0].equals("forwards") ? "earliest" : "latest")
            .load()
            .select("key", "value")
            .writeStream().format("kafka").options(kafka)
            .option("topic", "invoices")
            .option("checkpointLocation", checkpoints)
            .start()
            .awaitTermination();
    }
}
