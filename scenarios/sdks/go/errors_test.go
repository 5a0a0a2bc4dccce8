package sdks

import (
	"fmt"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/stretchr/testify/require"
)

const notFound = "could not be found"

func (s *sdk) failure(reader *azeventhubs.PartitionClient) error {
	_, err := reader.ReceiveEvents(s.ctx, 1, nil)
	return err
}

// attachedReader has received an event, and so is attached.
func (s *sdk) attachedReader(how reading) *azeventhubs.PartitionClient {
	reader := s.reader(how)
	s.take(reader, 1)
	return reader
}

func TestAnUnknownHubOrGroupIsNotFound(t *testing.T) {
	s := setUp(t, 1)

	_, err := s.producer("missing").NewEventDataBatch(s.ctx, nil)
	require.ErrorContains(t, err, notFound)
	_, err = s.producer("missing").GetEventHubProperties(s.ctx, nil)
	require.ErrorContains(t, err, notFound)
	require.ErrorContains(t, s.failure(s.reader(reading{group: "missing"})), notFound)
}

func TestAnUnknownPartitionIsOutOfRange(t *testing.T) {
	s := setUp(t, 1)

	_, err := s.producer(hubName).NewEventDataBatch(s.ctx, &azeventhubs.EventDataBatchOptions{PartitionID: to.Ptr("7")})
	require.ErrorContains(t, err, "com.microsoft:argument-out-of-range")
	_, err = s.producer(hubName).GetPartitionProperties(s.ctx, "7", nil)
	require.ErrorContains(t, err, "status code 400")
	require.ErrorContains(t, s.failure(s.reader(reading{partition: "7"})), "com.microsoft:argument-out-of-range")
}

func TestAPositionPastTheEndIsRefused(t *testing.T) {
	s := setUp(t, 1)
	s.send("0", "only")

	err := s.failure(s.reader(reading{from: &azeventhubs.StartPosition{SequenceNumber: to.Ptr[int64](5)}}))
	require.ErrorContains(t, err, "com.microsoft:argument-error")
	require.ErrorContains(t, err, "The supplied sequence number '5' is invalid")
	err = s.failure(s.reader(reading{from: &azeventhubs.StartPosition{Offset: to.Ptr("9000")}}))
	require.ErrorContains(t, err, "The supplied offset '9000' is invalid")
}

func TestABatchTakesItsLimitFromTheEmulator(t *testing.T) {
	s := setUp(t, 1)
	batch, err := s.producer(hubName).NewEventDataBatch(s.ctx, nil)
	require.NoError(t, err)

	err = batch.AddEventData(&azeventhubs.EventData{Body: make([]byte, 1_048_576)}, nil)
	require.ErrorIs(t, err, azeventhubs.ErrEventDataTooLarge)
}

func TestAHigherOwnerLevelDisplacesALowerOne(t *testing.T) {
	s := setUp(t, 1)
	s.send("0", "a")
	low := s.attachedReader(reading{identifier: "low", ownerLevel: to.Ptr[int64](1)})
	s.attachedReader(reading{identifier: "high", ownerLevel: to.Ptr[int64](2)})

	var failure *azeventhubs.Error
	require.ErrorAs(t, s.failure(low), &failure)
	require.Equal(t, azeventhubs.ErrorCodeOwnershipLost, failure.Code)
	require.Regexp(t, "New receiver 'high' with higher epoch of '2' is created.*'low'", failure)
}

func TestAnOwnerKeepsOutLowerLevelsAndReadersWithoutOne(t *testing.T) {
	s := setUp(t, 1)
	s.send("0", "a")
	owner := s.attachedReader(reading{identifier: "owner", ownerLevel: to.Ptr[int64](2)})

	// The SDK says "ownership lost" only of a link that was open, so these come as a lost connection.
	require.Regexp(t, "amqp:link:stolen.*'owner' with a higher epoch '2' already exists", s.failure(s.reader(reading{ownerLevel: to.Ptr[int64](1)})))
	require.Regexp(t, "amqp:link:stolen.*non-epoch receiver is not allowed", s.failure(s.reader(reading{})))
	s.send("0", "b")
	require.Equal(t, []string{"b"}, bodies(s.take(owner, 1)))
}

func TestTheSixthReaderIsRefusedUntilOneLeaves(t *testing.T) {
	s := setUp(t, 1)
	s.send("0", "a")
	var readers []*azeventhubs.PartitionClient
	for number := range 5 {
		readers = append(readers, s.attachedReader(reading{identifier: fmt.Sprint("reader-", number)}))
	}

	err := s.failure(s.reader(reading{}))
	require.ErrorContains(t, err, "amqp:resource-limit-exceeded")
	for number := range readers {
		require.ErrorContains(t, err, fmt.Sprint("reader-", number))
	}
	require.NoError(t, readers[0].Close(s.ctx))
	require.Equal(t, []string{"a"}, bodies(s.read(1, reading{})))
}
