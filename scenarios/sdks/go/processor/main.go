// An application on the SDK's event processor, which checkpoints after every event.
//
// It takes its settings from the environment, prints a line of JSON for each event and error,
// and stops cleanly on SIGTERM.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2/checkpoints"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

func main() {
	report(map[string]any{"version": sdkVersion()})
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
				if err := process(ctx, partition); !errors.Is(err, context.Canceled) {
					report(map[string]any{"error": fmt.Sprintf("%T: %v", err, err)})
				}
			}()
		}
	}()
	if err := processor.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func process(ctx context.Context, partition *azeventhubs.ProcessorPartitionClient) error {
	for {
		events, err := partition.ReceiveEvents(ctx, 1, nil)
		if err != nil {
			return err
		}
		for _, event := range events {
			report(map[string]any{
				"partition": partition.PartitionID(),
				"sequence":  event.SequenceNumber,
				"offset":    event.Offset,
				"body":      string(event.Body),
			})
			if err := partition.UpdateCheckpoint(ctx, event, nil); err != nil {
				return err
			}
		}
	}
}

func sdkVersion() string {
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if strings.Contains(module.Path, "/azeventhubs") {
			return module.Version
		}
	}
	return ""
}

func report(fields map[string]any) {
	fmt.Println(string(must(json.Marshal(fields))))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
