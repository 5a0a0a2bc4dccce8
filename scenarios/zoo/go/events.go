// The SDK's processor, with a handler that takes one event. The argument names the variant.
// It is built within the module in scenarios/sdks/go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2/checkpoints"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

type (
	partitionClient = azeventhubs.ProcessorPartitionClient
	eventData       = azeventhubs.ReceivedEventData
	handler         func(context.Context, *partitionClient, *eventData) error
)

var handlers = map[string]handler{
	"every-event": func(ctx context.Context, partition *partitionClient, event *eventData) error {
		handle(partition, event)
		return partition.UpdateCheckpoint(ctx, event, nil)
	},
	"checkpoint-first": func(ctx context.Context, partition *partitionClient, event *eventData) error {
		err := partition.UpdateCheckpoint(ctx, event, nil)
		handle(partition, event)
		return err
	},
}

func handle(partition *partitionClient, event *eventData) {
	fmt.Println("HUBSIM processed", partition.PartitionID(), event.Offset)
}

func main() {
	onEvent, known := handlers[strings.Join(os.Args[1:], " ")]
	if !known {
		log.Fatal("choose from: every-event, checkpoint-first")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	blobs := must(container.NewClientFromConnectionString(os.Getenv("BLOB_CONNECTION_STRING"), os.Getenv("BLOB_CONTAINER"), nil))
	consumer := must(azeventhubs.NewConsumerClientFromConnectionString(
		os.Getenv("EVENTHUB_CONNECTION_STRING"), os.Getenv("EVENTHUB_NAME"), os.Getenv("EVENTHUB_CONSUMER_GROUP"),
		&azeventhubs.ConsumerClientOptions{RetryOptions: azeventhubs.RetryOptions{RetryDelay: 100 * time.Millisecond}},
	))
	processor := must(azeventhubs.NewProcessor(consumer, must(checkpoints.NewBlobStore(blobs, nil)), &azeventhubs.ProcessorOptions{
		LoadBalancingStrategy:       azeventhubs.ProcessorStrategyGreedy,
		UpdateInterval:              500 * time.Millisecond,
		PartitionExpirationDuration: 3 * time.Second,
		StartPositions:              azeventhubs.StartPositions{Default: azeventhubs.StartPosition{Earliest: to.Ptr(true)}},
	}))

	go func() {
		for partition := processor.NextPartitionClient(ctx); partition != nil; partition = processor.NextPartitionClient(ctx) {
			go func() {
				defer partition.Close(context.Background())
				log.Print(read(ctx, partition, onEvent))
			}()
		}
	}()
	if err := processor.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func read(ctx context.Context, partition *partitionClient, onEvent handler) error {
	for {
		events, err := partition.ReceiveEvents(ctx, 1, nil)
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := onEvent(ctx, partition, event); err != nil {
				return err
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
