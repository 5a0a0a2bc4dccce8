package hubsim;

import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.core.amqp.AmqpTransportType;
import com.azure.identity.DefaultAzureCredentialBuilder;
import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubClientBuilder;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.messaging.eventhubs.models.SendOptions;
import java.util.List;

/**
 * Sends an event and reads it back as production code would: TLS and DefaultAzureCredential.
 * It is a program of its own because the credential and the trust store belong to the process.
 */
final class RoundTrip {
    private RoundTrip() {}

    /** Takes HOST:PORT and a hub, and uses one partition for each transport. */
    public static void main(String[] arguments) {
        for (AmqpTransportType transport : AmqpTransportType.values()) {
            // Several frames, TLS records and WebSocket messages.
            String body = "0123456789".repeat(30_000);
            String partition = String.valueOf(transport.ordinal());
            EventHubClientBuilder builder = new EventHubClientBuilder()
                .credential("localhost", arguments[1], new DefaultAzureCredentialBuilder().build())
                .customEndpointAddress("https://" + arguments[0])
                .transportType(transport)
                .retryOptions(new AmqpRetryOptions().setMaxRetries(0))
                .consumerGroup(EventHubClientBuilder.DEFAULT_CONSUMER_GROUP_NAME);
            try (var producer = builder.buildProducerClient(); var consumer = builder.buildAsyncConsumerClient()) {
                producer.send(List.of(new EventData(body)), new SendOptions().setPartitionId(partition));
                var event = consumer.receiveFromPartition(partition, EventPosition.earliest()).blockFirst(Waiting.PATIENCE);
                System.out.println(transport.name() + (event.getData().getBodyAsString().equals(body) ? " received" : " damaged"));
            } catch (RuntimeException error) {
                System.out.println(transport.name() + " failed: " + error);
            }
        }
        System.exit(0);
    }
}
