package kafkatest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/chans"
)

var buildDir string

// Main runs a package's tests, more at once than there are cores since they mostly wait, and then deletes what they
// built. A package that starts relays needs
//
//	func TestMain(m *testing.M) { kafkatest.Main(m) }
func Main(m *testing.M) {
	err := flag.Set("test.parallel", "12") // the command line is parsed later, and overrides it
	if err != nil {
		panic(err)
	}
	if buildDir, err = os.MkdirTemp("", "weir-relay-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir) //nolint:errcheck // it is a temporary folder
	m.Run()
}

// buildRelay leaves the race detector out, so that the process's memory is what a user would see.
var buildRelay = sync.OnceValues(func() (string, error) { return BuildRelay(buildDir) })

// BuildRelay builds the relay into a folder, with flags for the go command, and returns its path.
func BuildRelay(dir string, flags ...string) (string, error) {
	path := filepath.Join(dir, "relay")
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{"github.com/weir/weir/internal/cmd/relay"})
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the relay: %w\n%s", err, out)
	}
	return path, nil
}

// A Relay is internal/cmd/relay as a child process, which is killed with the test.
type Relay struct {
	t      testing.TB
	cmd    *exec.Cmd
	listen string
	stderr string // the file
	done   chan struct{}
}

// Relay starts a relay on the cluster, with its health endpoints.
func (c *Cluster) Relay(args ...string) *Relay {
	c.t.Helper()
	_, _ = buildRelay() // before the port is chosen, which is free only for now
	listen := ClosedPort(c.t)
	r := startRelay(c.t, c.RelayPath, append([]string{"-brokers", strings.Join(c.Addrs, ","), "-listen", listen}, args...)...)
	r.listen = listen
	return r
}

// StartRelay starts a relay with these arguments and no others.
func StartRelay(t testing.TB, args ...string) *Relay {
	t.Helper()
	return startRelay(t, "", args...)
}

func startRelay(t testing.TB, instead string, args ...string) *Relay {
	t.Helper()
	require.NotEmpty(t, buildDir, "the package's TestMain must call kafkatest.Main")
	path, err := buildRelay()
	require.NoError(t, err)
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer stderr.Close() //nolint:errcheck // the child has its own
	r := &Relay{t: t, cmd: exec.Command(cmp.Or(instead, path), args...), stderr: stderr.Name(), done: make(chan struct{})}
	r.cmd.Stderr = stderr
	require.NoError(t, r.cmd.Start())
	go func() {
		defer close(r.done)
		_ = r.cmd.Wait() // Wait reports the exit code
	}()
	t.Cleanup(func() {
		if r.Kill(); t.Failed() {
			t.Logf("relay %q wrote:\n%s", args, r.Stderr())
		}
	})
	return r
}

// ClosedPort returns a loopback address that nothing listens on.
func ClosedPort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Signal sends the process a signal.
func (r *Relay) Signal(signal os.Signal) {
	r.t.Helper()
	require.NoError(r.t, r.cmd.Process.Signal(signal))
}

// Kill ends the process with SIGKILL, and waits until it has gone.
func (r *Relay) Kill() {
	_ = r.cmd.Process.Kill() // it may have exited
	<-r.done
}

// Stop sends SIGTERM, and waits for exit code 0.
func (r *Relay) Stop() {
	r.t.Helper()
	r.Signal(syscall.SIGTERM)
	require.Zero(r.t, r.Wait(), "the relay's exit code")
}

// Wait returns the exit code, which is -1 if a signal ended the process.
func (r *Relay) Wait() int {
	r.t.Helper()
	select {
	case <-r.done:
	case <-time.After(Patience):
		require.FailNow(r.t, "the relay did not exit")
	}
	return r.cmd.ProcessState.ExitCode()
}

// State says how a process that has exited did so.
func (r *Relay) State() string { return r.cmd.ProcessState.String() }

// Exited reports whether the process has ended.
func (r *Relay) Exited() bool { return chans.Closed(r.done) }

// Stderr returns what the process has written to standard error so far.
func (r *Relay) Stderr() string {
	text, err := os.ReadFile(r.stderr)
	require.NoError(r.t, err)
	return string(text)
}

// Get asks a health endpoint, such as "/readyz". The status is 0 if there is no answer.
func (r *Relay) Get(path string) (status int, body string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.listen+path, nil)
	require.NoError(r.t, err)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, ""
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

// AwaitStatus waits until a health endpoint gives the status, and returns that answer. The relay must not exit before.
func (r *Relay) AwaitStatus(path string, want int) (body string) {
	r.t.Helper()
	Eventually(r.t, fmt.Sprintf("%s answers %d", path, want), func() bool {
		require.False(r.t, r.Exited(), "the relay has exited")
		var status int
		status, body = r.Get(path)
		return status == want
	})
	return body
}

// AwaitReady waits until the relay is ready.
func (r *Relay) AwaitReady() {
	r.t.Helper()
	r.AwaitStatus("/readyz", http.StatusOK)
}
