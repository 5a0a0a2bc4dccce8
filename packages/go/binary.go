// Package hubsim gives Go tests a local Azure Event Hubs emulator.
//
// It finds the hubsim binary through HUBSIM_BIN, or on the PATH.
//
//	func TestOrders(t *testing.T) {
//		namespace := hubsim.ForTest(t)
//		err := namespace.CreateHub("orders", 4)
//		// Point the SDK at namespace.ConnectionString.
//	}
package hubsim

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Version is that of this module, and of the binary that it needs.
const Version = "0.2.0"

const logBytes = 200_000

var checked sync.Map

// Binary returns the path of the binary.
func Binary() (string, error) {
	path := cmp.Or(os.Getenv("HUBSIM_BIN"), "hubsim")
	if _, found := checked.Load(path); found {
		return path, nil
	}
	said, err := exec.Command(path, "--version").CombinedOutput()
	if err != nil && len(said) == 0 {
		return "", fmt.Errorf("%s cannot be run under %s/%s: %w. Put the hubsim for this platform on the PATH, or set HUBSIM_BIN",
			path, runtime.GOOS, runtime.GOARCH, err)
	}
	if found := strings.TrimSpace(string(said)); found != "hubsim "+Version {
		return "", fmt.Errorf("this package needs hubsim %s, and %s says: %s", Version, path, found)
	}
	checked.Store(path, true)
	return path, nil
}

// tail keeps the last of what is written to it.
type tail struct {
	lock  sync.Mutex
	bytes []byte
}

func (t *tail) Write(bytes []byte) (int, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.bytes = append(t.bytes, bytes...)
	t.bytes = t.bytes[max(0, len(t.bytes)-logBytes):]
	return len(bytes), nil
}

func (t *tail) String() string {
	t.lock.Lock()
	defer t.lock.Unlock()
	return strings.TrimSpace(string(t.bytes))
}

// process is the binary, running. It ends with this process, even if that is killed.
type process struct {
	command *exec.Cmd
	input   io.Closer
	output  *bufio.Reader
	log     tail
	wait    func() error
}

// launch gives it this process's variables. Those in ours replace them or, if empty, remove them.
func launch(ours map[string]string, words ...string) (*process, error) {
	path, err := Binary()
	if err != nil {
		return nil, err
	}
	command := exec.Command(path, append([]string{"--json", "--stop-on-eof"}, words...)...)
	command.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		_, found := ours[name]
		return found
	})
	for name, value := range ours {
		if value != "" {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	running := &process{command: command, wait: sync.OnceValue(command.Wait)}
	command.Stderr = &running.log
	if running.input, err = command.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	running.output = bufio.NewReader(output)
	return running, command.Start()
}

// finish waits for it to end by itself, and returns its output.
func (p *process) finish() ([]byte, error) {
	output, err := io.ReadAll(p.output)
	return output, cmp.Or(p.wait(), err)
}
