package hubsim;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/** The binary, running. It ends with this process, even if that is killed. */
final class Child {
    private static final int LOG_LINES = 1000;

    private final Process process;
    private final Deque<String> log = new ArrayDeque<>();
    private final CompletableFuture<Void> listener;

    Child(List<String> words, Consumer<Map<String, String>> changeVariables) {
        List<String> command = new ArrayList<>(List.of(Binary.path(), "--json", "--stop-on-eof"));
        command.addAll(words);
        ProcessBuilder builder = new ProcessBuilder(command);
        changeVariables.accept(builder.environment());
        try {
            process = builder.start();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        listener = CompletableFuture.runAsync(() -> process.errorReader(UTF_8).lines().forEach(this::note), work -> {
            Thread thread = new Thread(work, "hubsim-log");
            thread.setDaemon(true);
            thread.start();
        });
    }

    private synchronized void note(String line) {
        log.addLast(line);
        if (log.size() > LOG_LINES) {
            log.removeFirst();
        }
    }

    synchronized String log() {
        return String.join("\n", log);
    }

    BufferedReader output() {
        return process.inputReader(UTF_8);
    }

    String allOutput() {
        return output().lines().collect(Collectors.joining("\n"));
    }

    /** Asks it to end, if it has not, and returns its exit status. */
    int end() {
        try {
            process.getOutputStream().close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        listener.exceptionally(closedByAKill -> null).join();
        return process.onExit().join().exitValue();
    }

    void kill() {
        process.destroyForcibly().onExit().join();
    }
}
