package hubsim

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// DrillReport is what a drill found.
type DrillReport struct {
	Passed bool
	// Verdict is pass, fail or inconclusive.
	Verdict string
	// JSON is its whole report, with counts such as "skipped".
	JSON map[string]any `json:"-"`
	// Text is its progress and, unless it passed, its report for people.
	Text string `json:"-"`
}

// AssertPassed ends the test with the report, unless the drill passed.
func (r *DrillReport) AssertPassed(t testing.TB) {
	t.Helper()
	if !r.Passed {
		t.Fatal(r.Text)
	}
}

// Drill runs a built-in drill, "all", or a file, with command as the consumer. It has an emulator of its own.
// The flags are those of `hubsim drill run`. A drill that fails is no error.
func Drill(name string, command []string, flags ...string) (*DrillReport, error) {
	words := slices.Concat([]string{"drill", "run", name}, flags, []string{"--"}, command)
	running, err := launch(map[string]string{"HUBSIM_ADMIN": "", "HUBSIM_NAMESPACE": ""}, words...)
	if err != nil {
		return nil, err
	}
	output, status := running.finish()
	report := &DrillReport{Text: running.log.String()}
	if json.Unmarshal(output, report) != nil || json.Unmarshal(output, &report.JSON) != nil {
		return nil, fmt.Errorf("the drill could not be run (%v): %s", status, report.Text)
	}
	return report, nil
}
