package hubsim;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.core.amqp.exception.AmqpException;
import com.azure.messaging.eventhubs.EventHubClientBuilder;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SecurityTest {
    private static final String ADMIN = "admin=admin-secret";
    private static final String SENDER = "sender=send-secret";

    @TempDir
    Path scratch;

    private static Emulator strict() {
        return Emulator.start("--auth", "strict", "--key", ADMIN, "--key", SENDER + ":send", "--hub", "orders:2");
    }

    private static String run(Map<String, String> environment, String tool, String... arguments) throws IOException {
        var command = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", tool).toString());
        command.command().addAll(List.of(arguments));
        command.environment().clear();
        command.environment().putAll(environment);
        return new String(command.redirectErrorStream(true).start().getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    }

    /** Each variable that names a source of tokens leads to hubsim, and no name but localhost resolves. */
    private String roundTrip(Emulator emulator, String identity) throws IOException {
        String store = scratch.resolve("trust.p12").toString();
        run(Map.of(), "keytool", "-importcert", "-noprompt", "-file", emulator.ready("ca_file"), "-keystore", store,
            "-storepass", "changeit");
        Path hosts = Files.writeString(scratch.resolve("hosts"), "127.0.0.1 localhost\n");
        var environment = Map.of(
            "AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT", emulator.ready("http") + "/msi/token",
            "IDENTITY_HEADER", identity,
            "AZURE_POD_IDENTITY_AUTHORITY_HOST", emulator.ready("http"),
            "CLASSPATH", System.getProperty("java.class.path"));
        return run(environment, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djdk.net.hosts.file=" + hosts,
            "-Djavax.net.ssl.trustStore=" + store, "-Djavax.net.ssl.trustStorePassword=changeit",
            RoundTrip.class.getName(), emulator.ready("amqps"), "orders");
    }

    @Test
    void defaultAzureCredentialWorksOverTlsAndWebSockets() throws IOException {
        try (Emulator emulator = strict()) {
            String output = roundTrip(emulator, ADMIN);
            assertTrue(output.contains("AMQP received") && output.contains("AMQP_WEB_SOCKETS received"), output);
        }
    }

    @Test
    void aManagedIdentityHasOnlyTheRightsOfItsKey() throws IOException {
        try (Emulator emulator = strict()) {
            String output = roundTrip(emulator, SENDER);
            assertEquals(2, output.lines().filter(line -> line.matches("AMQP\\w* failed: .*'Listen' claim.*")).count(), output);
        }
    }

    @Test
    void aWrongKeyIsRefusedAndTheRightOneSends() {
        try (Emulator emulator = strict()) {
            String right = emulator.ready("connection_string");
            var refusal = assertThrows(AmqpException.class, () -> send(right.replace("admin-secret", "wrong")));
            assertTrue(refusal.getMessage().contains("InvalidSignature:") && !refusal.isTransient(), refusal.toString());
            send(right);
        }
    }

    private static void send(String connectionString) {
        var builder = new EventHubClientBuilder().connectionString(connectionString, "orders");
        try (var producer = builder.retryOptions(new AmqpRetryOptions().setMaxRetries(0)).buildProducerClient()) {
            producer.send(SdkTestBase.events("hello"));
        }
    }
}
