// Sends, and lists its container, with DefaultAzureCredential. Nothing here is for hubsim.

import { EventHubProducerClient } from "@azure/event-hubs";
import { DefaultAzureCredential } from "@azure/identity";
import { BlobServiceClient } from "@azure/storage-blob";

const [{ env }, credential] = [process, new DefaultAzureCredential()];
const producer = new EventHubProducerClient(env.EVENTHUB_NAMESPACE, env.EVENTHUB_NAME, credential);
await producer.sendBatch([{ body: "hello" }]).finally(() => producer.close());
const container = new BlobServiceClient(env.BLOB_ACCOUNT_URL, credential).getContainerClient(env.BLOB_CONTAINER);
const { value: page } = await container.listBlobsFlat().byPage().next();
console.log("sent", page.segment.blobItems.length);
