// Package sdks tests hubsim with the official Go SDK. This file starts the emulator, and needs
// only the binary, which it finds through HUBSIM_BIN or on the PATH.
package sdks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Patience bounds every wait. It is generous, because test machines are often busy.
const Patience = time.Minute

var binary = cmp.Or(os.Getenv("HUBSIM_BIN"), "hubsim")

// Emulator is a hubsim process on free ports. Its fields come from the ready file.
type Emulator struct {
	ConnectionString string `json:"connection_string"`
	CAFile           string `json:"ca_file"`
	HTTP             string `json:"http"`
	AMQP             string `json:"amqp"`
	AMQPS            string `json:"amqps"`
	Kafka            string `json:"kafka"`

	process *os.Process
	exited  chan struct{}
}

// StartEmulator starts hubsim with the given flags, and returns once it is ready.
func StartEmulator(flags ...string) (*Emulator, error) {
	scratch, err := os.MkdirTemp("", "hubsim-test-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	readyFile := filepath.Join(scratch, "ready.json")

	command := exec.Command(binary, append([]string{"--ports", "auto", "--ready-file", readyFile}, flags...)...)
	// A buffer, since a child that inherited standard error would keep `go test` waiting after a panic.
	var log bytes.Buffer
	command.Stderr = &log
	if err := command.Start(); err != nil {
		return nil, err
	}
	emulator := &Emulator{process: command.Process, exited: make(chan struct{})}
	go func() {
		_ = command.Wait()
		close(emulator.exited)
	}()

	deadline := time.After(Patience)
	for {
		if ready, err := os.ReadFile(readyFile); err == nil {
			return emulator, json.Unmarshal(ready, emulator)
		}
		select {
		case <-emulator.exited:
			return nil, fmt.Errorf("hubsim ended with %v: %s", command.ProcessState, &log)
		case <-deadline:
			emulator.Stop()
			return nil, errors.New("gave up waiting for hubsim to start")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop ends the emulator, and waits until it has gone.
func (e *Emulator) Stop() {
	_ = e.process.Signal(syscall.SIGTERM)
	<-e.exited
}

// Run runs a hubsim command against this emulator. It decodes the output into result, unless that is nil.
func (e *Emulator) Run(result any, arguments ...string) error {
	command := exec.Command(binary, append(arguments, "--admin", e.HTTP, "--json")...)
	var log bytes.Buffer
	command.Stderr = &log
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("hubsim %v: %w: %s", arguments, err, &log)
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(output, result)
}

// Namespace holds hubs, regions, a journal and a Blob account that no other test sees.
type Namespace struct {
	Name                 string `json:"name"`
	ConnectionString     string `json:"connection_string"`
	BlobConnectionString string `json:"blob_connection_string"`

	emulator *Emulator
}

// CreateNamespace adds an empty namespace with a name of its own.
func (e *Emulator) CreateNamespace() (*Namespace, error) {
	namespace := &Namespace{emulator: e}
	return namespace, e.Run(namespace, "namespace", "create", fmt.Sprintf("test-%x", rand.Uint64()))
}

// Run runs a hubsim command in this namespace, as [Emulator.Run] does.
func (n *Namespace) Run(result any, arguments ...string) error {
	return n.emulator.Run(result, append(arguments, "--namespace", n.Name)...)
}
