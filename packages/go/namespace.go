package hubsim

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"time"
)

// Namespace holds hubs, regions, faults, a journal and a Blob account that no other test sees.
type Namespace struct {
	Name                 string    `json:"name"`
	ConnectionString     string    `json:"connection_string"`
	BlobConnectionString string    `json:"blob_connection_string"`
	Emulator             *Emulator `json:"-"`
}

// Event is a stored event. Each property's value is given as text.
type Event struct {
	Body       []byte
	Partition  int
	Sequence   int64
	Offset     string
	Key        string
	Properties map[string]string
}

// SendOptions are all optional.
type SendOptions struct {
	Key        string         `json:"key,omitempty"`
	Partition  *int           `json:"partition,omitempty"`
	Properties map[string]any `json:"properties,omitempty"`
}

type object = map[string]any

func pathOf(hub string) string { return "hubs/" + url.PathEscape(hub) }

// KafkaSettings are in librdkafka's names. They work through a mapped port too.
func (n *Namespace) KafkaSettings() map[string]string {
	address, _ := url.Parse(field(n.ConnectionString, "Endpoint"))
	return map[string]string{
		"bootstrap.servers": net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "5672")),
		"security.protocol": "SASL_PLAINTEXT",
		"sasl.mechanism":    "PLAIN",
		"sasl.username":     "$ConnectionString",
		"sasl.password":     n.ConnectionString,
	}
}

// Request calls a route for this namespace, as [Emulator.Request] does.
func (n *Namespace) Request(result any, method, path string, body any, query url.Values) error {
	own := url.Values{"namespace": {n.Name}}
	maps.Copy(own, query)
	return n.Emulator.Request(result, method, path, body, own)
}

// Run runs a hubsim command in this namespace, as [Emulator.Run] does.
func (n *Namespace) Run(result any, arguments ...string) error {
	return n.Emulator.Run(result, append([]string{"--namespace", n.Name}, arguments...)...)
}

// CreateHub adds a hub, with consumer groups beside the default one.
func (n *Namespace) CreateHub(name string, partitions int, groups ...string) error {
	return n.Request(nil, "POST", "hubs", object{"name": name, "partitions": partitions, "groups": append([]string{}, groups...)}, nil)
}

// CreateGroup adds a consumer group.
func (n *Namespace) CreateGroup(hub, name string) error {
	return n.Request(nil, "POST", pathOf(hub)+"/groups", object{"name": name}, nil)
}

// CreateContainer adds a Blob container, such as one for checkpoints.
func (n *Namespace) CreateContainer(name string) error {
	return n.Request(nil, "POST", "containers", object{"name": name}, nil)
}

// Send returns once the event is stored. The options may be nil.
func (n *Namespace) Send(hub string, body []byte, options *SendOptions) error {
	event := struct {
		*SendOptions
		Body   string `json:"body"`
		Base64 bool   `json:"base64"`
	}{options, base64.StdEncoding.EncodeToString(body), true}
	return n.Request(nil, "POST", pathOf(hub)+"/events", event, nil)
}

// Events returns all that a hub holds, oldest first. This is no reader, and disturbs none.
func (n *Namespace) Events(hub string) ([]Event, error) {
	var events []Event
	query := url.Values{"from": {"earliest"}, "whole": {"true"}, "limit": {"500"}}
	for {
		var page struct {
			Events []struct {
				Event
				Body       string
				Base64     bool
				Properties []struct{ Name, Value string }
			}
			Next string
		}
		err := n.Request(&page, "GET", pathOf(hub)+"/events", nil, query)
		for _, shown := range page.Events {
			event := shown.Event
			event.Body, event.Properties = []byte(shown.Body), map[string]string{}
			if shown.Base64 && err == nil {
				event.Body, err = base64.StdEncoding.DecodeString(shown.Body)
			}
			for _, property := range shown.Properties {
				event.Properties[property.Name] = property.Value
			}
			events = append(events, event)
		}
		if err != nil || page.Next == "" {
			return events, err
		}
		query.Set("cursor", page.Next)
	}
}

// WaitForEvents returns all that a hub holds, once that is at least count.
func (n *Namespace) WaitForEvents(hub string, count int, timeout time.Duration) ([]Event, error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		events, err := n.Events(hub)
		if err != nil || len(events) >= count {
			return events, err
		}
		if time.Now().After(deadline) {
			return events, fmt.Errorf("'%s' has %d of %d events after %v", hub, len(events), count, timeout)
		}
	}
}

// AddFault takes the fields of `hubsim fault add`, as in AddFault("busy", map[string]any{"count": 3}).
func (n *Namespace) AddFault(effect string, fields map[string]any) error {
	fault := object{"effect": effect}
	maps.Copy(fault, fields)
	return n.Request(nil, "POST", "faults", fault, nil)
}

// ClearFaults removes them all.
func (n *Namespace) ClearFaults() error {
	return n.Request(nil, "DELETE", "faults", nil, nil)
}

// EnableGeo turns geo-replication on. The first region is the primary.
func (n *Namespace) EnableGeo(regions ...string) error {
	return n.Request(nil, "POST", "geo/enable", object{"regions": regions}, nil)
}

// PauseReplication stops or resumes the copy. What is sent meanwhile is lost in a forced failover.
func (n *Namespace) PauseReplication(paused bool) error {
	return n.Request(nil, "PATCH", "geo", object{"paused": paused}, nil)
}

// Failover promotes a region, and returns how many events that lost.
func (n *Namespace) Failover(to string, forced bool) (int, error) {
	var done struct{ Lost []struct{ Events int } }
	err := n.Request(&done, "POST", "geo/failover", object{"to": to, "forced": forced}, nil)
	lost := 0
	for _, each := range done.Lost {
		lost += each.Events
	}
	return lost, err
}

// Journal returns what clients did and saw, oldest first: all entries, or those of the given kinds.
func (n *Namespace) Journal(kinds ...string) ([]map[string]any, error) {
	var page struct {
		Gap     bool
		Entries []object
	}
	command := []string{"journal"}
	for _, kind := range kinds {
		command = append(command, "--kind="+kind)
	}
	err := n.Run(&page, command...)
	if page.Gap {
		err = errors.New("the journal has overflowed, and lacks its oldest entries")
	}
	return page.Entries, err
}

// Delete removes the namespace, and all that is in it.
func (n *Namespace) Delete() error {
	return n.Emulator.Request(nil, "DELETE", "namespaces/"+n.Name, nil, nil)
}
