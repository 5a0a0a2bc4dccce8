package sdks

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/stretchr/testify/require"
)

func (s *sdk) eventCounts() (counts []int) {
	producer := s.producer(hubName)
	hub, err := producer.GetEventHubProperties(s.ctx, nil)
	require.NoError(s.t, err)
	for _, id := range hub.PartitionIDs {
		partition, err := producer.GetPartitionProperties(s.ctx, id, nil)
		require.NoError(s.t, err)
		counts = append(counts, int(partition.LastEnqueuedSequenceNumber+1))
	}
	return counts
}

func TestBatchesSentToTheHubTakeTurnsOverPartitions(t *testing.T) {
	s := setUp(t, 4)
	producer := s.producer(hubName)
	for range 8 {
		s.sendEvents(producer, nil, events("a", "b")...)
	}

	require.Equal(t, []int{4, 4, 4, 4}, s.eventCounts())
}

func TestABatchSentToAPartitionLandsThereInOrder(t *testing.T) {
	s := setUp(t, 3)
	s.send("2", "a", "b", "c")

	received := s.read(3, reading{partition: "2"})
	require.Equal(t, []string{"a", "b", "c"}, bodies(received))
	for index, event := range received {
		require.EqualValues(t, index, event.SequenceNumber)
		require.Nil(t, event.PartitionKey)
	}
	require.Equal(t, []int{0, 0, 3}, s.eventCounts())
}

func TestKeysLandWhereTheServicePutsThem(t *testing.T) {
	s := setUp(t, 4)
	vectors, err := os.ReadFile("../partition-of-key.json")
	require.NoError(t, err)
	var partitionOfKey map[string]string
	require.NoError(t, json.Unmarshal(vectors, &partitionOfKey))
	producer := s.producer(hubName)
	for key := range partitionOfKey {
		s.sendEvents(producer, &azeventhubs.EventDataBatchOptions{PartitionKey: &key}, events(key)...)
	}

	found := map[string]string{}
	for partition, count := range s.eventCounts() {
		for _, event := range s.read(count, reading{partition: strconv.Itoa(partition)}) {
			require.Equal(t, string(event.Body), *event.PartitionKey)
			found[*event.PartitionKey] = strconv.Itoa(partition)
		}
	}
	require.Equal(t, partitionOfKey, found)
}

func TestPropertiesComeBackWithTheirTypes(t *testing.T) {
	s := setUp(t, 1)
	sent := azeventhubs.EventData{
		Body:          []byte("body"),
		MessageID:     to.Ptr("message-1"),
		CorrelationID: uint64(42),
		ContentType:   to.Ptr("text/plain"),
		Properties: map[string]any{
			"text": "Zürich", "byte": int8(-7), "short": uint16(7), "int": int32(7), "long": int64(7),
			"float": float32(1.5), "flag": true, "bytes": []byte{0, 255},
			"time": time.UnixMilli(1_700_000_000_123).UTC(),
		},
	}
	s.sendEvents(s.producer(hubName), nil, &sent)

	received := s.read(1, reading{})[0].EventData
	received.Properties["time"] = received.Properties["time"].(time.Time).UTC()
	require.Equal(t, sent, received)
}

func TestEveryKindOfBodyComesBack(t *testing.T) {
	s := setUp(t, 1)
	sent := []azeventhubs.AMQPAnnotatedMessageBody{
		{Data: [][]byte{{0, 255}, []byte("second")}},
		{Sequence: [][]any{{int64(1), "two"}, {true}}},
		{Value: map[string]any{"answer": int32(42)}},
	}
	producer := s.producer(hubName)
	batch, err := producer.NewEventDataBatch(s.ctx, nil)
	require.NoError(t, err)
	for _, body := range sent {
		require.NoError(t, batch.AddAMQPAnnotatedMessage(&azeventhubs.AMQPAnnotatedMessage{Body: body}, nil))
	}
	require.NoError(t, producer.SendEventDataBatch(s.ctx, batch, nil))

	for index, event := range s.read(len(sent), reading{}) {
		require.Equal(t, sent[index], event.RawAMQPMessage.Body)
	}
}

func TestAnEventOfNearlyAMegabyteCrossesManyFramesIntact(t *testing.T) {
	s := setUp(t, 1)
	body := make([]byte, 1_040_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	s.sendEvents(s.producer(hubName), nil, &azeventhubs.EventData{Body: body})

	require.True(t, bytes.Equal(body, s.read(1, reading{})[0].Body))
}
