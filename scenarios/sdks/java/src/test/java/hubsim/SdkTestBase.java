package hubsim;

import static hubsim.Waiting.PATIENCE;

import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubClientBuilder;
import com.azure.messaging.eventhubs.EventHubConsumerAsyncClient;
import com.azure.messaging.eventhubs.EventHubProducerClient;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.messaging.eventhubs.models.PartitionEvent;
import com.azure.messaging.eventhubs.models.SendOptions;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.ExtendWith;

/** SDK clients for one test's namespace: quick to retry, and closed when the test ends. */
@ExtendWith(HubsimExtension.class)
abstract class SdkTestBase {
    static final String HUB = "orders";

    Namespace namespace;
    private final Deque<AutoCloseable> clients = new ArrayDeque<>();

    @BeforeEach
    void takeNamespace(Namespace own) {
        namespace = own;
    }

    @AfterEach
    void closeClients() throws Exception {
        for (AutoCloseable client : clients) {
            client.close();
        }
    }

    <T extends AutoCloseable> T closeAfterTest(T client) {
        clients.push(client);
        return client;
    }

    EventHubClientBuilder builder(String hub) {
        return new EventHubClientBuilder()
            .connectionString(namespace.connectionString(), hub)
            .consumerGroup(EventHubClientBuilder.DEFAULT_CONSUMER_GROUP_NAME)
            .retryOptions(new AmqpRetryOptions().setMaxRetries(2).setDelay(Duration.ofMillis(100)));
    }

    EventHubProducerClient producer() {
        return closeAfterTest(builder(HUB).buildProducerClient());
    }

    EventHubConsumerAsyncClient consumer() {
        return closeAfterTest(builder(HUB).buildAsyncConsumerClient());
    }

    /** Sends one batch to a partition, on a connection of its own. */
    void send(String partition, String... texts) {
        producer().send(events(texts), new SendOptions().setPartitionId(partition));
    }

    List<EventData> read(String partition, int count) {
        return read(partition, EventPosition.earliest(), count);
    }

    List<EventData> read(String partition, EventPosition from, int count) {
        try (EventHubConsumerAsyncClient consumer = builder(HUB).buildAsyncConsumerClient()) {
            return consumer.receiveFromPartition(partition, from)
                .map(PartitionEvent::getData)
                .take(count)
                .collectList()
                .block(PATIENCE);
        }
    }

    static List<EventData> events(String... texts) {
        return Stream.of(texts).map(EventData::new).toList();
    }

    static List<String> bodies(List<EventData> events) {
        return events.stream().map(EventData::getBodyAsString).toList();
    }
}
