package hubsim;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Locale;
import java.util.zip.CRC32;

/** Finds the binary. */
public final class Binary {
    /** That of this package, and of the binary that it needs. */
    public static final String VERSION = "0.2.0";

    private static String checked;

    private Binary() {}

    /** Its path: HUBSIM_BIN, or else the one inside this jar, unpacked once into {@code ~/.cache/hubsim}. */
    public static synchronized String path() {
        if (checked == null) {
            String named = System.getenv().getOrDefault("HUBSIM_BIN", "");
            checked = check(named.isEmpty() ? unpack() : named);
        }
        return checked;
    }

    private static String platform() {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0];
        String processor = System.getProperty("os.arch");
        return system + "-" + (processor.equals("amd64") ? "x86_64" : processor);
    }

    private static String unpack() {
        String name = platform().startsWith("windows") ? "hubsim.exe" : "hubsim";
        try (InputStream inside = Binary.class.getResourceAsStream("bin/" + platform() + "/" + name)) {
            if (inside == null) {
                throw new HubsimException("this jar has no hubsim for " + platform() + ". Build one, and set HUBSIM_BIN.");
            }
            byte[] bytes = inside.readAllBytes();
            CRC32 checksum = new CRC32();
            checksum.update(bytes);
            Path cache = Path.of(System.getProperty("user.home"), ".cache", "hubsim");
            Path path = Files.createDirectories(cache.resolve(VERSION + "-" + checksum.getValue())).resolve(name);
            if (!Files.exists(path)) {
                // Under another name first, since other test runs may be doing the same.
                Path unfinished = Files.write(Files.createTempFile(path.getParent(), name, ""), bytes);
                unfinished.toFile().setExecutable(true);
                Files.move(unfinished, path, StandardCopyOption.ATOMIC_MOVE);
            }
            return path.toString();
        } catch (IOException error) {
            throw new HubsimException("hubsim cannot be unpacked: " + error + ". Set HUBSIM_BIN to one that is.");
        }
    }

    private static String check(String path) {
        try (InputStream said = new ProcessBuilder(path, "--version").redirectErrorStream(true).start().getInputStream()) {
            String found = new String(said.readAllBytes(), UTF_8).strip();
            if (!found.equals("hubsim " + VERSION)) {
                throw new HubsimException("this package needs hubsim " + VERSION + ", and " + path + " says: " + found);
            }
            return path;
        } catch (IOException error) {
            throw new HubsimException(path + " cannot be run under " + platform() + ": " + error.getMessage());
        }
    }
}
