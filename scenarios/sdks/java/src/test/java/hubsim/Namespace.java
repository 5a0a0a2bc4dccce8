package hubsim;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** Hubs, regions, a journal and a Blob account that no other test sees. */
public record Namespace(Emulator emulator, String name, String connectionString, String blobConnectionString) {
    /** Runs a hubsim command in this namespace, and returns its JSON output. */
    public JsonNode run(String... arguments) {
        return emulator.run(Stream.concat(Stream.of(arguments), Stream.of("--namespace", name)).toArray(String[]::new));
    }

    /** Adds a hub, with consumer groups beside the default one. */
    public void createHub(String hub, int partitions, String... groups) {
        run("hub", "create", hub, "--partitions", String.valueOf(partitions));
        for (String group : groups) {
            run("group", "create", hub, group);
        }
    }

    /** The journal's entries of one kind, oldest first. */
    public List<JsonNode> journal(String kind) {
        return StreamSupport.stream(run("journal").required("entries").spliterator(), false)
            .filter(entry -> entry.path("kind").asText().equals(kind))
            .toList();
    }
}
