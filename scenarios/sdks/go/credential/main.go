// Sends, and lists its container, with DefaultAzureCredential. Nothing here is for hubsim.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, credential := context.Background(), must(azidentity.NewDefaultAzureCredential(nil))
	producer := must(azeventhubs.NewProducerClient(os.Getenv("EVENTHUB_NAMESPACE"), os.Getenv("EVENTHUB_NAME"), credential, nil))
	batch := must(producer.NewEventDataBatch(ctx, nil))
	must(0, batch.AddEventData(&azeventhubs.EventData{Body: []byte("hello")}, nil))
	must(0, producer.SendEventDataBatch(ctx, batch, nil))
	account := must(azblob.NewClient(os.Getenv("BLOB_ACCOUNT_URL"), credential, nil))
	page := must(account.NewListBlobsFlatPager(os.Getenv("BLOB_CONTAINER"), nil).NextPage(ctx))
	fmt.Println("sent", len(page.Segment.BlobItems))
}
