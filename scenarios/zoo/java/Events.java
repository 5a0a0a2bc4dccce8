import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.messaging.eventhubs.EventProcessorClient;
import com.azure.messaging.eventhubs.EventProcessorClientBuilder;
import com.azure.messaging.eventhubs.LoadBalancingStrategy;
import com.azure.messaging.eventhubs.checkpointstore.blob.BlobCheckpointStore;
import com.azure.messaging.eventhubs.models.EventContext;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.storage.blob.BlobContainerClientBuilder;
import java.time.Duration;
import java.util.function.Consumer;

/** The SDK's processor, with a handler that takes one event. The argument names the variant. */
public final class Events {
    private Events() {
    }

    public static void main(String[] arguments) throws InterruptedException {
        Consumer<EventContext> handler = switch (String.join(" ", arguments)) {
            case "every-event" -> context -> {
                handle(context);
                context.updateCheckpoint();
            };
            case "checkpoint-first" -> context -> {
                context.updateCheckpoint();
                handle(context);
            };
            default -> throw new IllegalArgumentException("choose from: every-event, checkpoint-first");
        };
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
            .processEvent(handler)
            .processError(context -> System.err.println("error: " + context.getThrowable()))
            .buildEventProcessorClient();
        Runtime.getRuntime().addShutdownHook(new Thread(processor::stop));
        processor.start();
        Thread.currentThread().join();
    }

    private static void handle(EventContext context) {
        String partition = context.getPartitionContext().getPartitionId();
        System.out.println("HUBSIM processed " + partition + " " + context.getEventData().getOffsetString());
    }
}
