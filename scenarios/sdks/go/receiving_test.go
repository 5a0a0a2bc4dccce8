package sdks

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/stretchr/testify/require"
)

func TestEveryKindOfPositionStartsAtTheRightEvent(t *testing.T) {
	s := setUp(t, 1)
	for _, text := range []string{"a", "b", "c"} {
		s.send("0", text)
		// Enqueued times have milliseconds, and each event needs its own.
		time.Sleep(2 * time.Millisecond)
	}
	b := s.read(3, reading{})[1]

	for _, from := range []azeventhubs.StartPosition{
		{Offset: &b.Offset}, {SequenceNumber: &b.SequenceNumber}, {EnqueuedTime: b.EnqueuedTime},
	} {
		require.Equal(t, []string{"c"}, bodies(s.read(1, reading{from: &from})))
		from.Inclusive = true
		require.Equal(t, []string{"b"}, bodies(s.read(1, reading{from: &from})))
	}
}

func TestLatestGivesOnlyWhatIsSentAfterwards(t *testing.T) {
	s := setUp(t, 1)
	s.send("0", "before")
	reader := s.reader(reading{group: "audit", from: &azeventhubs.StartPosition{Latest: to.Ptr(true)}})
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	received := make(chan []string, 1)
	go func() {
		events, _ := reader.ReceiveEvents(ctx, 1, nil)
		received <- bodies(events)
	}()
	require.Eventually(t, func() bool {
		var journal struct{ Entries []struct{ Kind string } }
		return s.namespace.Run(&journal, "journal") == nil &&
			slices.Contains(journal.Entries, struct{ Kind string }{"attached"})
	}, patience, 50*time.Millisecond)
	s.send("0", "after")

	require.Equal(t, []string{"after"}, <-received)
}

func TestABacklogArrivesInOrderWithAndWithoutPrefetch(t *testing.T) {
	s := setUp(t, 1)
	var texts []string
	for number := range 2000 {
		texts = append(texts, strconv.Itoa(number))
	}
	s.send("0", texts...)

	for _, prefetch := range []int32{-1, 300} {
		reader := s.reader(reading{prefetch: prefetch})
		var received []string
		for len(received) < len(texts) {
			received = append(received, bodies(s.take(reader, 250))...)
		}
		require.Equal(t, texts, received)
	}
}

func TestHubAndPartitionProperties(t *testing.T) {
	s := setUp(t, 2)
	s.send("0", "a", "b", "c")
	last := s.read(3, reading{})[2]
	consumer := s.consumer(azeventhubs.DefaultConsumerGroup, "")

	hub, err := consumer.GetEventHubProperties(s.ctx, nil)
	require.NoError(t, err)
	require.Equal(t, hubName, hub.Name)
	require.Equal(t, []string{"0", "1"}, hub.PartitionIDs)
	require.False(t, hub.GeoReplicationEnabled)
	require.WithinDuration(t, time.Now(), hub.CreatedOn, 10*time.Minute)

	used, err := consumer.GetPartitionProperties(s.ctx, "0", nil)
	require.NoError(t, err)
	require.Equal(t, azeventhubs.PartitionProperties{
		EventHubName:               hubName,
		PartitionID:                "0",
		LastEnqueuedSequenceNumber: 2,
		LastEnqueuedOffset:         last.Offset,
		LastEnqueuedOn:             *last.EnqueuedTime,
	}, used)

	unused, err := consumer.GetPartitionProperties(s.ctx, "1", nil)
	require.NoError(t, err)
	require.True(t, unused.IsEmpty)
	require.EqualValues(t, -1, unused.LastEnqueuedSequenceNumber)
}
