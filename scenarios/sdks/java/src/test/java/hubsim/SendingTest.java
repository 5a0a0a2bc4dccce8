package hubsim;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubProducerClient;
import com.azure.messaging.eventhubs.models.SendOptions;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class SendingTest extends SdkTestBase {
    private List<Integer> eventCounts() {
        EventHubProducerClient producer = producer();
        return producer.getPartitionIds().stream()
            .map(id -> (int) producer.getPartitionProperties(id).getLastEnqueuedSequenceNumber() + 1)
            .toList();
    }

    @Test
    void batchesSentToTheHubTakeTurnsOverPartitions() {
        namespace.createHub(HUB, 4);
        EventHubProducerClient producer = producer();
        for (int sent = 0; sent < 8; sent++) {
            producer.send(events("a", "b"));
        }

        assertEquals(List.of(4, 4, 4, 4), eventCounts());
    }

    @Test
    void aBatchSentToAPartitionLandsThereInOrder() {
        namespace.createHub(HUB, 3);
        send("2", "a", "b", "c");

        List<EventData> events = read("2", 3);
        assertEquals(List.of("a", "b", "c"), bodies(events));
        assertEquals(List.of(0L, 1L, 2L), events.stream().map(EventData::getSequenceNumber).toList());
        assertEquals(List.of(0, 0, 3), eventCounts());
    }

    @Test
    void keysLandWhereTheServicePutsThem() throws IOException {
        namespace.createHub(HUB, 4);
        Map<String, String> partitionOfKey =
            new ObjectMapper().readValue(new File("../partition-of-key.json"), new TypeReference<>() { });
        EventHubProducerClient producer = producer();
        partitionOfKey.keySet().forEach(key -> producer.send(events(key), new SendOptions().setPartitionKey(key)));

        Map<String, String> found = new HashMap<>();
        List<Integer> counts = eventCounts();
        for (int partition = 0; partition < counts.size(); partition++) {
            for (EventData event : read(String.valueOf(partition), counts.get(partition))) {
                assertEquals(event.getBodyAsString(), event.getPartitionKey());
                found.put(event.getPartitionKey(), String.valueOf(partition));
            }
        }
        assertEquals(partitionOfKey, found);
    }

    @Test
    void propertiesComeBackWithTheirTypes() {
        namespace.createHub(HUB, 1);
        Map<String, Object> properties = Map.of(
            "text", "Zürich", "byte", (byte) -7, "short", (short) 7, "int", 7, "long", 7L, "float", 1.5f,
            "char", 'é', "flag", true, "id", new UUID(4, 2), "time", new Date(1_700_000_000_123L));
        EventData sent = new EventData("body")
            .setMessageId("message-1")
            .setCorrelationId("correlation-1")
            .setContentType("text/plain");
        sent.getProperties().putAll(properties);
        producer().send(List.of(sent));

        EventData event = read("0", 1).get(0);
        assertEquals(properties, event.getProperties());
        assertEquals("message-1", event.getMessageId());
        assertEquals("correlation-1", event.getCorrelationId());
        assertEquals("text/plain", event.getContentType());
    }

    /** This SDK sends only data bodies. */
    @Test
    void binaryAndEmptyBodiesComeBack() {
        namespace.createHub(HUB, 1);
        byte[] binary = {0, -1, 1};
        producer().send(List.of(new EventData(binary), new EventData(new byte[0])));

        List<EventData> events = read("0", 2);
        assertArrayEquals(binary, events.get(0).getBody());
        assertArrayEquals(new byte[0], events.get(1).getBody());
    }

    @Test
    void anEventOfNearlyAMegabyteCrossesManyFramesIntact() {
        namespace.createHub(HUB, 1);
        byte[] body = new byte[1_000_000];
        new Random(1).nextBytes(body);
        EventHubProducerClient producer = producer();
        producer.send(List.of(new EventData(body)));

        assertEquals(1_048_576, producer.createBatch().getMaxSizeInBytes());
        assertArrayEquals(body, read("0", 1).get(0).getBody());
    }

    @Test
    void aBacklogFarLargerThanThePrefetchArrivesInOrder() {
        namespace.createHub(HUB, 1);
        String[] texts = IntStream.range(0, 2000).mapToObj(String::valueOf).toArray(String[]::new);
        send("0", texts);

        assertEquals(List.of(texts), bodies(read("0", texts.length)));
    }
}
