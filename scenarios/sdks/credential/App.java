import com.azure.identity.DefaultAzureCredentialBuilder;
import com.azure.messaging.eventhubs.EventData;
import com.azure.messaging.eventhubs.EventHubClientBuilder;
import com.azure.storage.blob.BlobServiceClientBuilder;
import java.util.List;

/** Sends, and lists its container, with DefaultAzureCredential. Nothing here is for hubsim. */
final class App {
    private App() {}

    public static void main(String[] arguments) {
        var credential = new DefaultAzureCredentialBuilder().build();
        var builder = new EventHubClientBuilder().credential(System.getenv("EVENTHUB_NAMESPACE"), System.getenv("EVENTHUB_NAME"), credential);
        try (var producer = builder.buildProducerClient()) {
            producer.send(List.of(new EventData("hello")));
        }
        var account = new BlobServiceClientBuilder().endpoint(System.getenv("BLOB_ACCOUNT_URL")).credential(credential).buildClient();
        System.out.println("sent " + account.getBlobContainerClient(System.getenv("BLOB_CONTAINER")).listBlobs().stream().count());
        System.exit(0);
    }
}
