package hubsim;

import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.core.util.CoreUtils;
import com.azure.json.JsonProviders;
import com.azure.json.JsonWriter;
import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventProcessorClient;
import com.azure.messaging.eventhubs.EventProcessorClientBuilder;
import com.azure.messaging.eventhubs.LoadBalancingStrategy;
import com.azure.messaging.eventhubs.checkpointstore.blob.BlobCheckpointStore;
import com.azure.messaging.eventhubs.models.ErrorContext;
import com.azure.messaging.eventhubs.models.EventContext;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.storage.blob.BlobContainerClientBuilder;
import java.io.IOException;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Map;

/**
 * An application on the SDK's event processor, which checkpoints after every event.
 *
 * <p>It takes its settings from the environment, prints a line of JSON for each event and error, and stops cleanly
 * on SIGTERM. It uses only what the old and the current SDK share, so the class path chooses between them.
 */
public final class Processor {
    private Processor() {
    }

    public static void main(String[] arguments) throws InterruptedException {
        report(Map.of("version", CoreUtils.getProperties("azure-messaging-eventhubs.properties").get("version")));
        EventProcessorClient processor = new EventProcessorClientBuilder()
            .connectionString(System.getenv("EVENTHUB_CONNECTION_STRING"), System.getenv("EVENTHUB_NAME"))
            .consumerGroup(System.getenv("EVENTHUB_CONSUMER_GROUP"))
            .checkpointStore(new BlobCheckpointStore(new BlobContainerClientBuilder()
                .connectionString(System.getenv("BLOB_CONNECTION_STRING"))
                .containerName(System.getenv("BLOB_CONTAINER"))
                .buildAsyncClient()))
            .retryOptions(new AmqpRetryOptions().setDelay(Duration.ofMillis(100)))
            .loadBalancingStrategy(LoadBalancingStrategy.GREEDY)
            .loadBalancingUpdateInterval(Duration.ofMillis(500))
            .partitionOwnershipExpirationInterval(Duration.ofSeconds(3))
            .initialPartitionEventPosition(partition -> EventPosition.earliest())
            .processEvent(Processor::onEvent)
            .processError(Processor::onError)
            .buildEventProcessorClient();
        Runtime.getRuntime().addShutdownHook(new Thread(processor::stop));
        processor.start();
        Thread.currentThread().join();
    }

    private static void onEvent(EventContext context) {
        EventData event = context.getEventData();
        report(Map.of(
            "partition", context.getPartitionContext().getPartitionId(),
            "sequence", event.getSequenceNumber(),
            "offset", String.valueOf(event.getSystemProperties().get("x-opt-offset")),
            "body", event.getBodyAsString()));
        context.updateCheckpoint();
    }

    private static void onError(ErrorContext context) {
        Throwable error = context.getThrowable();
        report(Map.of("error", error.getClass().getSimpleName() + ": " + error.getMessage()));
    }

    private static void report(Map<String, Object> fields) {
        StringWriter line = new StringWriter();
        try (JsonWriter json = JsonProviders.createWriter(line)) {
            json.writeUntyped(fields);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        System.out.println(line);
    }
}
