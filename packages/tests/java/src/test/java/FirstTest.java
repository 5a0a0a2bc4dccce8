import static org.junit.jupiter.api.Assertions.assertEquals;

import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubClientBuilder;
import hubsim.HubsimExtension;
import hubsim.Namespace;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

@ExtendWith(HubsimExtension.class)
class FirstTest {
    @Test void sends(Namespace namespace) {
        namespace.createHub("orders", 4);
        try (var producer = new EventHubClientBuilder().connectionString(namespace.connectionString(), "orders").buildProducerClient()) {
            producer.send(List.of(new EventData("hello")));
        }
        assertEquals("hello", namespace.waitForEvents("orders", 1).get(0).text());
    }
}
