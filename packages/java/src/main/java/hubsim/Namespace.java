package hubsim;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.URI;
import java.net.URLEncoder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** Hubs, regions, faults, a journal and a Blob account that no other test sees. */
public record Namespace(Emulator emulator, String name, String connectionString, String blobConnectionString) {
    /** For Kafka's Java clients. They work through a mapped port too. */
    public Map<String, Object> kafkaSettings() {
        String address = URI.create(Emulator.field(connectionString, "Endpoint")).getAuthority();
        return Map.of(
            "bootstrap.servers", address.matches(".*:\\d+") ? address : address + ":5672",
            "security.protocol", "SASL_PLAINTEXT",
            "sasl.mechanism", "PLAIN",
            "sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule required"
                + " username=\"$ConnectionString\" password=\"" + connectionString + "\";");
    }

    /** Calls a route for this namespace, as {@link Emulator#request} does. */
    public JsonNode request(String method, String path, Object body) {
        return emulator.request(method, path + (path.contains("?") ? "&" : "?") + "namespace=" + name, body);
    }

    /** Runs a hubsim command in this namespace, and returns the command's JSON. */
    public JsonNode run(String... command) {
        return emulator.run(Emulator.words(List.of("--namespace", name), command).toArray(String[]::new));
    }

    /** Adds a hub, with consumer groups beside the default one. */
    public void createHub(String hub, int partitions, String... groups) {
        request("POST", "hubs", Map.of("name", hub, "partitions", partitions, "groups", groups));
    }

    /** Adds a consumer group. */
    public void createGroup(String hub, String group) {
        request("POST", pathOf(hub) + "/groups", Map.of("name", group));
    }

    /** Adds a Blob container, such as one for checkpoints. */
    public void createContainer(String container) {
        request("POST", "containers", Map.of("name", container));
    }

    /** Returns once the event is stored. */
    public void send(String hub, String body) {
        send(hub, body.getBytes(UTF_8), Map.of());
    }

    /** The options are {@code key}, {@code partition} and {@code properties}. */
    public void send(String hub, byte[] body, Map<String, ?> options) {
        Map<String, Object> event = new HashMap<>(options);
        event.putAll(Map.of("body", Base64.getEncoder().encodeToString(body), "base64", true));
        request("POST", pathOf(hub) + "/events", event);
    }

    /** All that a hub holds, oldest first. This is no reader, and disturbs none. */
    public List<Event> events(String hub) {
        List<Event> events = new ArrayList<>();
        for (String cursor = ""; ; ) {
            JsonNode page = request("GET", pathOf(hub) + "/events?from=earliest&whole=true&limit=500" + cursor, null);
            page.path("events").forEach(shown -> events.add(Event.of(shown)));
            if (!page.hasNonNull("next")) {
                return events;
            }
            cursor = "&cursor=" + page.get("next").asText();
        }
    }

    /** All that a hub holds, once that is at least {@code count}. It waits 30 seconds. */
    public List<Event> waitForEvents(String hub, int count) {
        return waitForEvents(hub, count, Duration.ofSeconds(30));
    }

    /** All that a hub holds, once that is at least {@code count}. */
    public List<Event> waitForEvents(String hub, int count, Duration timeout) {
        for (long began = System.nanoTime(); ; LockSupport.parkNanos(20_000_000)) {
            List<Event> events = events(hub);
            if (events.size() >= count) {
                return events;
            }
            if (System.nanoTime() - began > timeout.toNanos()) {
                throw new AssertionError("'%s' has %d of %d events after %d ms".formatted(hub, events.size(), count, timeout.toMillis()));
            }
        }
    }

    /** The fields are those of {@code hubsim fault add}, as in {@code addFault("busy", Map.of("count", 3))}. */
    public void addFault(String effect, Map<String, ?> fields) {
        Map<String, Object> fault = new HashMap<>(fields);
        fault.put("effect", effect);
        request("POST", "faults", fault);
    }

    /** Removes them all. */
    public void clearFaults() {
        request("DELETE", "faults", null);
    }

    /** Turns geo-replication on. The first region is the primary. */
    public void enableGeo(String... regions) {
        request("POST", "geo/enable", Map.of("regions", regions));
    }

    /** Stops or resumes the copy. What is sent meanwhile is lost in a forced failover. */
    public void pauseReplication(boolean paused) {
        request("PATCH", "geo", Map.of("paused", paused));
    }

    /** Promotes a region, and returns how many events that lost. */
    public long failover(String to, boolean forced) {
        JsonNode done = request("POST", "geo/failover", Map.of("to", to, "forced", forced));
        return done.path("lost").findValues("events").stream().mapToLong(JsonNode::asLong).sum();
    }

    /** What clients did and saw, oldest first: all entries, or those of the given kinds. */
    public List<JsonNode> journal(String... kinds) {
        JsonNode page = run(Stream.concat(Stream.of("journal"), Stream.of(kinds).map(kind -> "--kind=" + kind)).toArray(String[]::new));
        if (page.path("gap").asBoolean()) {
            throw new HubsimException("the journal has overflowed, and lacks its oldest entries");
        }
        return StreamSupport.stream(page.path("entries").spliterator(), false).toList();
    }

    /** Removes the namespace, and all that is in it. */
    public void delete() {
        emulator.request("DELETE", "namespaces/" + name, null);
    }

    private static String pathOf(String hub) {
        return "hubs/" + URLEncoder.encode(hub, UTF_8);
    }
}
