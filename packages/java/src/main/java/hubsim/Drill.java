package hubsim;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.stream.Stream;

/** Drills. */
public final class Drill {
    private Drill() {}

    /**
     * What a drill found.
     *
     * @param verdict pass, fail or inconclusive
     * @param json its whole report, with counts such as {@code skipped}
     * @param text its progress and, unless it passed, its report for people
     */
    public record Report(boolean passed, String verdict, JsonNode json, String text) {
        /** Fails the test with the report, unless the drill passed. */
        public void assertPassed() {
            if (!passed) {
                throw new AssertionError(text);
            }
        }
    }

    /**
     * Runs a built-in drill, {@code all}, or a file, with {@code command} as the consumer. It has an emulator of its own.
     * The flags are those of {@code hubsim drill run}.
     */
    public static Report run(String name, List<String> command, String... flags) {
        List<String> words = Stream.of(List.of("drill", "run", name), List.of(flags), List.of("--"), command).flatMap(List::stream).toList();
        Child running = new Child(words, variables -> List.of("HUBSIM_ADMIN", "HUBSIM_NAMESPACE").forEach(variables::remove));
        String output = running.allOutput();
        int status = running.end();
        if (output.isEmpty()) {
            throw new HubsimException("the drill could not be run (status " + status + "): " + running.log());
        }
        JsonNode json = Emulator.parse(output);
        return new Report(json.path("passed").asBoolean(), json.path("verdict").asText(), json, running.log());
    }
}
