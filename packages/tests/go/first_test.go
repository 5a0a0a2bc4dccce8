package shop

import (
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/stretchr/testify/require"
	"hubsim"
)

func TestFirst(t *testing.T) {
	namespace := hubsim.ForTest(t)
	require.NoError(t, namespace.CreateHub("orders", 4))
	producer, _ := azeventhubs.NewProducerClientFromConnectionString(namespace.ConnectionString, "orders", nil)
	batch, _ := producer.NewEventDataBatch(t.Context(), nil)
	require.NoError(t, batch.AddEventData(&azeventhubs.EventData{Body: []byte("hello")}, nil))
	require.NoError(t, producer.SendEventDataBatch(t.Context(), batch, nil))
	events, _ := namespace.WaitForEvents("orders", 1, time.Minute)
	require.Equal(t, "hello", string(events[0].Body))
}
