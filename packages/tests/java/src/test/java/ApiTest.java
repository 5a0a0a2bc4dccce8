import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import hubsim.Drill;
import hubsim.Emulator;
import hubsim.Event;
import hubsim.HubsimConfig;
import hubsim.HubsimException;
import hubsim.HubsimExtension;
import hubsim.Namespace;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.function.Executable;

@ExtendWith(HubsimExtension.class)
class ApiTest {
    private static Namespace ofTheClass;

    @BeforeAll
    static void takeOne(Namespace namespace) {
        ofTheClass = namespace;
    }

    private static void assertFails(String words, Executable work) {
        String message = assertThrows(Throwable.class, work).getMessage();
        assertTrue(message.contains(words), message);
    }

    @Test
    void eventsComeBackWholeInOrderAndPastAPage(Namespace namespace) {
        assertNotEquals(ofTheClass.name(), namespace.name());
        namespace.createHub("eu/orders", 1);
        namespace.send("eu/orders", new byte[] {-1, 0}, Map.of("key", "customer", "properties", Map.of("n", 1)));
        List<String> texts = IntStream.range(0, 600).mapToObj(number -> "é" + number).toList();
        texts.forEach(text -> namespace.send("eu/orders", text));
        List<Event> events = namespace.waitForEvents("eu/orders", 601);
        assertArrayEquals(new byte[] {-1, 0}, events.get(0).body());
        assertEquals(List.of("customer", Map.of("n", "1")), List.of(events.get(0).key(), events.get(0).properties()));
        assertEquals(texts, events.stream().skip(1).map(Event::text).toList());
        assertFails("601 of 602", () -> namespace.waitForEvents("eu/orders", 602, Duration.ZERO));
    }

    @Test
    @HubsimConfig("Config.json")
    void aNamespaceHasWhatTheConfigAndTheTestMakeAndTakesKafka(Namespace namespace) {
        namespace.createGroup("invoices", "billing");
        namespace.createContainer("leases");
        assertEquals("exists", assertThrows(HubsimException.class, () -> namespace.createContainer("leases")).code());
        assertEquals("[\"$Default\",\"audit\",\"billing\"]", namespace.run("hub", "show", "invoices").get("groups").toString());
        try (var producer = new KafkaProducer<>(namespace.kafkaSettings(), new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>("invoices", "by Kafka"));
        }
        assertEquals("by Kafka", namespace.events("invoices").get(0).text());
    }

    @Test
    void faultsAndFailovers(Namespace namespace) {
        namespace.createHub("orders", 1);
        namespace.addFault("busy", Map.of("hub", "orders"));
        assertEquals("busy", assertThrows(HubsimException.class, () -> namespace.send("orders", "refused")).code());
        namespace.clearFaults();
        namespace.enableGeo("east", "west");
        namespace.pauseReplication(true);
        namespace.send("orders", "lost");
        assertEquals(1, namespace.failover("west", true));
        assertEquals(1, namespace.journal("failover").size());
    }

    @Test
    void oneWithAKeyIsJoinedAndOutlivesTheGuest() {
        Emulator host = Emulator.start("--key", "admin=se=cret");
        assertFails("InvalidSignature", () -> Emulator.join(host.ready("http"), null));
        try (Emulator guest = Emulator.join(host.ready("amqp"), "admin=se=cret")) {
            guest.createNamespace(Path.of("Config.json"));
        }
        assertEquals(2, host.run("namespace", "list").size());
        host.close();
        assertFails("no hubsim answers", host::createNamespace);
    }

    @Test
    void aStartThatFailsSaysWhy(Emulator emulator) {
        String port = emulator.ready("amqp").split(":")[1];
        assertFails(port, () -> Emulator.start("--amqp-port", port));
    }

    @Test
    void aDrillGivesAReportThatFailsTheTest() {
        Drill.run("planned-failover", List.of()).assertPassed();
        Drill.Report report = Drill.run("forced-failover", List.of(), "--generation", "js-6");
        assertEquals("fail", report.verdict());
        assertFails("skipped", report::assertPassed);
        assertFails("no-such-drill", () -> Drill.run("no-such-drill", List.of()));
    }
}
