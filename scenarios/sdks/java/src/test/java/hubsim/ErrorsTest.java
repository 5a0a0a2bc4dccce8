package hubsim;

import static com.azure.core.amqp.exception.AmqpErrorCondition.ARGUMENT_ERROR;
import static com.azure.core.amqp.exception.AmqpErrorCondition.ARGUMENT_OUT_OF_RANGE_ERROR;
import static com.azure.core.amqp.exception.AmqpErrorCondition.LINK_PAYLOAD_SIZE_EXCEEDED;
import static com.azure.core.amqp.exception.AmqpErrorCondition.LINK_STOLEN;
import static com.azure.core.amqp.exception.AmqpErrorCondition.NOT_FOUND;
import static com.azure.core.amqp.exception.AmqpErrorCondition.RESOURCE_LIMIT_EXCEEDED;
import static hubsim.Waiting.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.azure.core.amqp.AmqpClientOptions;
import com.azure.core.amqp.exception.AmqpErrorCondition;
import com.azure.core.amqp.exception.AmqpException;
import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubProducerClient;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.messaging.eventhubs.models.PartitionEvent;
import com.azure.messaging.eventhubs.models.ReceiveOptions;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import reactor.core.publisher.Flux;

class ErrorsTest extends SdkTestBase {
    private static final String NO_SUCH_ENTITY = "The messaging entity .* could not be found";

    /** Asserts a refusal that the SDK takes as final, rather than one that it would retry. */
    private static void assertRefused(AmqpErrorCondition condition, String pattern, Executable action) {
        AmqpException error = assertThrows(AmqpException.class, action);
        assertEquals(condition, error.getErrorCondition(), error::toString);
        assertTrue(Pattern.compile(pattern).matcher(error.getMessage()).find(), error::toString);
        assertFalse(error.isTransient());
    }

    private Flux<PartitionEvent> reader(String identifier, Long ownerLevel) {
        return closeAfterTest(builder(HUB).clientOptions(new AmqpClientOptions().setIdentifier(identifier))
                .buildAsyncConsumerClient())
            .receiveFromPartition("0", EventPosition.earliest(), new ReceiveOptions().setOwnerLevel(ownerLevel));
    }

    /** A reader that has received an event and stays attached. It replays what it got. */
    private Flux<PartitionEvent> attachedReader(String identifier, Long ownerLevel) {
        Flux<PartitionEvent> events = reader(identifier, ownerLevel).cache();
        events.blockFirst(PATIENCE);
        return events;
    }

    @Test
    void anUnknownHubIsNotFound() {
        EventHubProducerClient producer = closeAfterTest(builder("missing").buildProducerClient());

        assertRefused(NOT_FOUND, NO_SUCH_ENTITY, () -> producer.send(events("lost")));
        assertRefused(NOT_FOUND, NO_SUCH_ENTITY, producer::getEventHubProperties);
    }

    @Test
    void anUnknownConsumerGroupIsNotFound() {
        namespace.createHub(HUB, 1);
        var consumer = closeAfterTest(builder(HUB).consumerGroup("missing").buildAsyncConsumerClient());

        assertRefused(NOT_FOUND, NO_SUCH_ENTITY,
            () -> consumer.receiveFromPartition("0", EventPosition.earliest()).blockFirst(PATIENCE));
    }

    @Test
    void anUnknownPartitionIsOutOfRange() {
        namespace.createHub(HUB, 1);

        assertRefused(ARGUMENT_OUT_OF_RANGE_ERROR, "partition", () -> send("7", "lost"));
        assertRefused(ARGUMENT_OUT_OF_RANGE_ERROR, "partition", () -> read("7", 1));
        assertThrows(IllegalArgumentException.class, () -> producer().getPartitionProperties("7"));
    }

    @Test
    void aPositionPastTheEndIsRefused() {
        namespace.createHub(HUB, 1);
        send("0", "only");

        assertRefused(ARGUMENT_ERROR, "The supplied sequence number '5' is invalid",
            () -> read("0", EventPosition.fromSequenceNumber(5), 1));
        assertRefused(ARGUMENT_ERROR, "The supplied offset '9000' is invalid",
            () -> read("0", EventPosition.fromOffsetString("9000"), 1));
    }

    /** The SDK refuses it by itself, from the limit that the emulator announced. */
    @Test
    void anOversizedEventIsRefused() {
        namespace.createHub(HUB, 1);

        assertRefused(LINK_PAYLOAD_SIZE_EXCEEDED, "1024 kb",
            () -> producer().createBatch().tryAdd(new EventData(new byte[1_100_000])));
    }

    @Test
    void aHigherOwnerLevelDisplacesALowerOne() {
        namespace.createHub(HUB, 1);
        send("0", "a");
        Flux<PartitionEvent> low = attachedReader("low", 1L);
        attachedReader("high", 2L);

        assertRefused(LINK_STOLEN, "New receiver 'high' with higher epoch of '2' is created.*'low'",
            () -> low.blockLast(PATIENCE));
    }

    @Test
    void anOwnerKeepsOutLowerLevelsAndReadersWithoutOne() {
        namespace.createHub(HUB, 1);
        send("0", "a");
        Flux<PartitionEvent> owner = attachedReader("owner", 2L);

        assertRefused(LINK_STOLEN, "'owner' with a higher epoch '2' already exists",
            () -> reader("low", 1L).blockFirst(PATIENCE));
        assertRefused(LINK_STOLEN, "non-epoch receiver is not allowed", () -> read("0", 1));
        send("0", "b");
        assertEquals("b", owner.elementAt(1).block(PATIENCE).getData().getBodyAsString());
    }

    @Test
    void theSixthReaderIsRefused() {
        namespace.createHub(HUB, 1);
        send("0", "a");
        List.of("r1", "r2", "r3", "r4", "r5").forEach(identifier -> attachedReader(identifier, null));

        assertRefused(RESOURCE_LIMIT_EXCEEDED, "which is 5.*r1.*r2.*r3.*r4.*r5", () -> read("0", 1));
    }
}
