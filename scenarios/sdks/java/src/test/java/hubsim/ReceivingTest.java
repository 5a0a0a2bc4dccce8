package hubsim;

import static hubsim.Waiting.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubConsumerClient;
import com.azure.messaging.eventhubs.EventHubProperties;
import com.azure.messaging.eventhubs.PartitionProperties;
import com.azure.messaging.eventhubs.models.EventPosition;
import com.azure.messaging.eventhubs.models.LastEnqueuedEventProperties;
import com.azure.messaging.eventhubs.models.PartitionEvent;
import com.azure.messaging.eventhubs.models.ReceiveOptions;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class ReceivingTest extends SdkTestBase {
    private String firstFrom(EventPosition position) {
        return read("0", position, 1).get(0).getBodyAsString();
    }

    @Test
    void everyKindOfPositionStartsAtTheRightEvent() {
        namespace.createHub(HUB, 1);
        // Enqueued times have milliseconds. Each send opens a connection, which takes longer.
        List.of("a", "b", "c").forEach(text -> send("0", text));
        EventData b = read("0", 3).get(1);

        assertEquals("c", firstFrom(EventPosition.fromOffsetString(b.getOffsetString())));
        assertEquals("c", firstFrom(EventPosition.fromSequenceNumber(1)));
        assertEquals("b", firstFrom(EventPosition.fromSequenceNumber(1, true)));
        assertEquals("c", firstFrom(EventPosition.fromEnqueuedTime(b.getEnqueuedTime())));
    }

    @Test
    void latestGivesOnlyWhatIsSentAfterwards() {
        namespace.createHub(HUB, 1, "audit");
        send("0", "before");
        CompletableFuture<PartitionEvent> first =
            closeAfterTest(builder(HUB).consumerGroup("audit").buildAsyncConsumerClient())
                .receiveFromPartition("0", EventPosition.latest())
                .next()
                .timeout(PATIENCE)
                .toFuture();
        Waiting.waitFor(() -> !namespace.journal("attached").isEmpty(), "the reader to attach");
        send("0", "after");

        assertEquals("after", first.join().getData().getBodyAsString());
    }

    @Test
    void theSynchronousConsumerReceives() {
        namespace.createHub(HUB, 1);
        send("0", "a", "b");
        EventHubConsumerClient consumer = closeAfterTest(builder(HUB).buildConsumerClient());

        List<EventData> events = consumer.receiveFromPartition("0", 2, EventPosition.earliest(), PATIENCE).stream()
            .map(PartitionEvent::getData)
            .toList();
        assertEquals(List.of("a", "b"), bodies(events));
    }

    @Test
    void hubAndPartitionProperties() {
        namespace.createHub(HUB, 2);
        send("0", "a", "b", "c");
        EventData last = read("0", 3).get(2);
        EventHubConsumerClient consumer = closeAfterTest(builder(HUB).buildConsumerClient());

        EventHubProperties hub = consumer.getEventHubProperties();
        assertEquals(HUB, hub.getName());
        assertEquals(List.of("0", "1"), hub.getPartitionIds().stream().toList());
        assertTrue(Duration.between(hub.getCreatedAt(), Instant.now()).abs().toMinutes() < 10);

        PartitionProperties used = consumer.getPartitionProperties("0");
        assertFalse(used.isEmpty());
        assertEquals(0, used.getBeginningSequenceNumber());
        assertEquals(2, used.getLastEnqueuedSequenceNumber());
        assertEquals(last.getOffsetString(), used.getLastEnqueuedOffset());
        assertEquals(last.getEnqueuedTime(), used.getLastEnqueuedTime());

        PartitionProperties unused = consumer.getPartitionProperties("1");
        assertTrue(unused.isEmpty());
        assertEquals(-1, unused.getLastEnqueuedSequenceNumber());
    }

    @Test
    void aTrackingReaderLearnsOfTheLastEnqueuedEvent() {
        namespace.createHub(HUB, 1);
        send("0", "a", "b", "c");
        EventData last = read("0", 3).get(2);

        ReceiveOptions tracking = new ReceiveOptions().setTrackLastEnqueuedEventProperties(true);
        PartitionEvent first = consumer().receiveFromPartition("0", EventPosition.earliest(), tracking).blockFirst(PATIENCE);
        LastEnqueuedEventProperties tracked = first.getLastEnqueuedEventProperties();
        assertEquals("a", first.getData().getBodyAsString());
        assertEquals(2, tracked.getSequenceNumber());
        assertEquals(last.getOffsetString(), tracked.getOffsetString());
        assertEquals(last.getEnqueuedTime(), tracked.getEnqueuedTime());
        assertFalse(tracked.getRetrievalTime().isBefore(last.getEnqueuedTime()));
    }
}
