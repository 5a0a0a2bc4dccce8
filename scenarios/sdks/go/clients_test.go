package sdks

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/stretchr/testify/require"
	"hubsim"
)

const hubName = "orders"

// patience bounds every wait. It is generous, because test machines are often busy.
const patience = time.Minute

var (
	quickRetries = azeventhubs.RetryOptions{MaxRetries: 2, RetryDelay: 50 * time.Millisecond}
	earliest     = azeventhubs.StartPosition{Earliest: to.Ptr(true)}
)

// sdk makes clients for one test's hub, and closes them when the test ends.
type sdk struct {
	t         *testing.T
	ctx       context.Context
	namespace *hubsim.Namespace
}

func setUp(t *testing.T, partitions int) *sdk {
	t.Parallel()
	namespace := hubsim.ForTest(t)
	require.NoError(t, namespace.CreateHub(hubName, partitions, "audit"))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return &sdk{t, ctx, namespace}
}

func (s *sdk) producer(hub string) *azeventhubs.ProducerClient {
	options := &azeventhubs.ProducerClientOptions{RetryOptions: quickRetries}
	producer, err := azeventhubs.NewProducerClientFromConnectionString(s.namespace.ConnectionString, hub, options)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = producer.Close(s.ctx) })
	return producer
}

func (s *sdk) consumer(group, identifier string) *azeventhubs.ConsumerClient {
	options := &azeventhubs.ConsumerClientOptions{RetryOptions: quickRetries, InstanceID: identifier}
	consumer, err := azeventhubs.NewConsumerClientFromConnectionString(s.namespace.ConnectionString, hubName, group, options)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = consumer.Close(s.ctx) })
	return consumer
}

// reading says how to read. Its zero value reads partition 0 of the default group from the start.
type reading struct {
	group, identifier, partition string
	from                         *azeventhubs.StartPosition
	ownerLevel                   *int64
	prefetch                     int32
}

func (s *sdk) reader(how reading) *azeventhubs.PartitionClient {
	consumer := s.consumer(cmp.Or(how.group, azeventhubs.DefaultConsumerGroup), how.identifier)
	reader, err := consumer.NewPartitionClient(cmp.Or(how.partition, "0"), &azeventhubs.PartitionClientOptions{
		StartPosition: *cmp.Or(how.from, &earliest),
		OwnerLevel:    how.ownerLevel,
		Prefetch:      how.prefetch,
	})
	require.NoError(s.t, err)
	return reader
}

func (s *sdk) take(reader *azeventhubs.PartitionClient, count int) []*azeventhubs.ReceivedEventData {
	events, err := reader.ReceiveEvents(s.ctx, count, nil)
	require.NoError(s.t, err)
	require.Len(s.t, events, count)
	return events
}

func (s *sdk) read(count int, how reading) []*azeventhubs.ReceivedEventData {
	reader := s.reader(how)
	defer reader.Close(s.ctx)
	return s.take(reader, count)
}

func (s *sdk) sendEvents(producer *azeventhubs.ProducerClient, route *azeventhubs.EventDataBatchOptions, events ...*azeventhubs.EventData) {
	batch, err := producer.NewEventDataBatch(s.ctx, route)
	require.NoError(s.t, err)
	for _, event := range events {
		require.NoError(s.t, batch.AddEventData(event, nil))
	}
	require.NoError(s.t, producer.SendEventDataBatch(s.ctx, batch, nil))
}

// send sends one batch to a partition, on a connection of its own.
func (s *sdk) send(partition string, texts ...string) {
	s.sendEvents(s.producer(hubName), &azeventhubs.EventDataBatchOptions{PartitionID: &partition}, events(texts...)...)
}

func events(texts ...string) (events []*azeventhubs.EventData) {
	for _, text := range texts {
		events = append(events, &azeventhubs.EventData{Body: []byte(text)})
	}
	return events
}

func bodies(events []*azeventhubs.ReceivedEventData) (texts []string) {
	for _, event := range events {
		texts = append(texts, string(event.Body))
	}
	return texts
}
