// Package demotest runs an example as a user does: as a process, with flags.
package demotest

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const asProgram = "WEIR_RUN_EXAMPLE"

// Main is an example's TestMain. It lets the test binary stand in for the program, race detector included.
func Main(m *testing.M, main func()) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

// Command returns the example's command, on the brokers in WEIR_KAFKA if that is set. Its standard error is logged if
// the test fails.
func Command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"-brokers", os.Getenv("WEIR_KAFKA")}, args...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), &stderr
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // for a test that ended early
		if t.Failed() {
			t.Log(stderr.String())
		}
	})
	return cmd
}

// Output runs the example, which must exit with 0, and returns what it printed.
func Output(t *testing.T) string {
	out, err := Command(t).Output()
	require.NoError(t, err)
	return string(out)
}
