package hubsim;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** A hubsim process on free ports. The binary is found through HUBSIM_BIN or on the PATH. */
public final class Emulator implements AutoCloseable {
    /** Bounds every wait. It is generous, because test machines are often busy. */
    public static final Duration PATIENCE = Duration.ofMinutes(1);

    private static final String BINARY = System.getenv().getOrDefault("HUBSIM_BIN", "hubsim");
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Process process;
    private final JsonNode ready;

    private Emulator(Process process, JsonNode ready) {
        this.process = process;
        this.ready = ready;
    }

    /** Starts hubsim with the given flags, and returns once it is ready. */
    public static Emulator start(String... flags) {
        try {
            Path scratch = Files.createTempDirectory("hubsim-test-");
            Path readyFile = scratch.resolve("ready.json");
            Process process = command(List.of("--ports", "auto", "--ready-file", readyFile.toString()), flags)
                .redirectOutput(Redirect.DISCARD)
                .redirectError(Redirect.INHERIT)
                .start();
            Runtime.getRuntime().addShutdownHook(new Thread(process::destroy));
            waitFor(() -> Files.exists(readyFile) || !process.isAlive(), "hubsim to start");
            if (!process.isAlive()) {
                throw new IllegalStateException("hubsim exited with status " + process.exitValue());
            }
            JsonNode ready = JSON.readTree(readyFile.toFile());
            Files.delete(readyFile);
            Files.delete(scratch);
            return new Emulator(process, ready);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Polls until the condition holds. */
    public static void waitFor(BooleanSupplier condition, String what) {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (!condition.getAsBoolean()) {
            if (Instant.now().isAfter(deadline)) {
                throw new IllegalStateException("gave up waiting for " + what);
            }
            LockSupport.parkNanos(Duration.ofMillis(50).toNanos());
        }
    }

    /** A field of the ready file, such as {@code connection_string} or {@code kafka}. */
    public String ready(String field) {
        return ready.required(field).asText();
    }

    /** Runs a hubsim command against this emulator, and returns its JSON output. */
    public JsonNode run(String... arguments) {
        try {
            Process command = command(List.of(arguments), "--admin", ready("http"), "--json")
                .redirectError(Redirect.INHERIT)
                .start();
            byte[] output = command.getInputStream().readAllBytes();
            if (command.onExit().join().exitValue() != 0) {
                throw new IllegalStateException("hubsim " + String.join(" ", arguments) + " failed");
            }
            return JSON.readTree(output);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Adds an empty namespace with a name of its own. */
    public Namespace createNamespace() {
        String name = "test-" + UUID.randomUUID();
        JsonNode created = run("namespace", "create", name);
        return new Namespace(
            this, name, created.required("connection_string").asText(), created.path("blob_connection_string").asText());
    }

    @Override
    public void close() {
        process.destroy();
        process.onExit().join();
    }

    private static ProcessBuilder command(List<String> arguments, String... more) {
        List<String> words = new ArrayList<>(List.of(BINARY));
        words.addAll(arguments);
        words.addAll(List.of(more));
        return new ProcessBuilder(words);
    }
}
