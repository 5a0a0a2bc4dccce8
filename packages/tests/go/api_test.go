package shop

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"hubsim"
)

func codeOf(t *testing.T, err error) string {
	var refusal *hubsim.Refusal
	require.ErrorAs(t, err, &refusal)
	return refusal.Code
}

func TestEventsComeBackWholeInOrderAndPastAPage(t *testing.T) {
	namespace := hubsim.ForTest(t)
	require.NoError(t, namespace.CreateHub("eu/orders", 1))
	require.NoError(t, namespace.Send("eu/orders", []byte{255, 0}, &hubsim.SendOptions{Key: "customer", Properties: map[string]any{"n": 1}}))
	for number := range 600 {
		require.NoError(t, namespace.Send("eu/orders", fmt.Append(nil, "é", number), nil))
	}
	events, err := namespace.WaitForEvents("eu/orders", 601, time.Minute)
	require.NoError(t, err)
	require.Equal(t, hubsim.Event{Body: []byte{255, 0}, Offset: "0", Key: "customer", Properties: map[string]string{"n": "1"}}, events[0])
	require.Equal(t, "é599 600", fmt.Sprintf("%s %d", events[600].Body, events[600].Sequence))
	_, err = namespace.WaitForEvents("eu/orders", 602, 0)
	require.ErrorContains(t, err, "601 of 602")
}

func TestANamespaceHasWhatTheConfigAndTheTestMake(t *testing.T) {
	namespace := hubsim.ForTestFrom(t, "Config.json")
	require.NoError(t, namespace.CreateGroup("invoices", "billing"))
	require.NoError(t, namespace.CreateContainer("leases"))
	require.Equal(t, "exists", codeOf(t, namespace.CreateContainer("leases")))
	var hub struct{ Groups []string }
	require.NoError(t, namespace.Run(&hub, "hub", "show", "invoices"))
	require.Equal(t, []string{"$Default", "audit", "billing"}, hub.Groups)
	require.Contains(t, namespace.ConnectionString, "sb://"+namespace.KafkaSettings()["bootstrap.servers"]+";")
}

func TestFaultsAndFailovers(t *testing.T) {
	namespace := hubsim.ForTest(t)
	require.NoError(t, namespace.CreateHub("orders", 1))
	require.NoError(t, namespace.AddFault("busy", map[string]any{"hub": "orders"}))
	require.Equal(t, "busy", codeOf(t, namespace.Send("orders", nil, nil)))
	require.NoError(t, namespace.ClearFaults())
	require.NoError(t, namespace.EnableGeo("east", "west"))
	require.NoError(t, namespace.PauseReplication(true))
	require.NoError(t, namespace.Send("orders", []byte("lost"), nil))
	lost, _ := namespace.Failover("west", true)
	entries, _ := namespace.Journal("failover")
	require.Equal(t, []int{1, 1}, []int{lost, len(entries)})
}

func TestOneWithAKeyIsJoinedAndOutlivesTheGuest(t *testing.T) {
	host, err := hubsim.StartEmulator("--key", "admin=se=cret")
	require.NoError(t, err)
	_, err = hubsim.Join(host.HTTP, "")
	require.ErrorContains(t, err, "InvalidSignature")
	guest, err := hubsim.Join(host.AMQP, "admin=se=cret")
	require.NoError(t, err)
	guest.Stop()
	_, err = guest.CreateNamespaceFrom("Config.json")
	require.NoError(t, err)
	host.Stop()
	_, err = host.CreateNamespace()
	require.ErrorContains(t, err, "no hubsim answers")
}

func TestAStartThatFailsSaysWhy(t *testing.T) {
	_, port, _ := strings.Cut(hubsim.ForTest(t).Emulator.AMQP, ":")
	_, err := hubsim.StartEmulator("--amqp-port", port)
	require.ErrorContains(t, err, port)
}

func TestADrillGivesAReport(t *testing.T) {
	report, err := hubsim.Drill("planned-failover", nil)
	require.NoError(t, err)
	report.AssertPassed(t)
	report, err = hubsim.Drill("forced-failover", nil, "--generation", "js-6")
	require.NoError(t, err)
	require.True(t, !report.Passed && report.Verdict == "fail" && strings.Contains(report.Text, "skipped"))
	_, err = hubsim.Drill("no-such-drill", nil)
	require.ErrorContains(t, err, "no-such-drill")
}
