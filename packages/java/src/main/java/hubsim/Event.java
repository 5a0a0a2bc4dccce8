package hubsim;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.Map;

/** A stored event. Its key may be null, and each property's value is given as text. */
public record Event(byte[] body, int partition, long sequence, String offset, String key, Map<String, String> properties) {
    /** The body, as UTF-8. */
    public String text() {
        return new String(body, UTF_8);
    }

    static Event of(JsonNode shown) {
        String text = shown.path("body").asText();
        byte[] body = shown.path("base64").asBoolean() ? Base64.getDecoder().decode(text) : text.getBytes(UTF_8);
        Map<String, String> properties = new LinkedHashMap<>();
        shown.path("properties").forEach(each -> properties.put(each.path("name").asText(), each.path("value").asText()));
        return new Event(
            body, shown.path("partition").asInt(), shown.path("sequence").asLong(), shown.path("offset").asText(),
            shown.path("key").textValue(), properties);
    }
}
