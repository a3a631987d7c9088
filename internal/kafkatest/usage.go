package kafkatest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// CapMemory makes the system refuse the cluster's later relays more than so many bytes, which crashes them.
func (c *Cluster) CapMemory(bytes int64) {
	relay, err := buildRelay()
	require.NoError(c.t, err)
	c.RelayPath = filepath.Join(c.t.TempDir(), "capped")
	script := fmt.Appendf(nil, "#!/bin/sh\nulimit -d %d && exec %q \"$@\"\n", bytes>>10, relay)
	syscall.ForkLock.RLock() // a child that inherited the open file would keep it from being run
	defer syscall.ForkLock.RUnlock()
	require.NoError(c.t, os.WriteFile(c.RelayPath, script, 0o700))
}

// PeakMemory returns the most bytes that the running process has had resident.
func (r *Relay) PeakMemory() int64 { return r.figure("status", "VmHWM:") << 10 }

// BytesRead returns what the running process has read, from the network too.
func (r *Relay) BytesRead() int64 { return r.figure("io", "rchar:") }

// figure skips the test where the system does not tell.
func (r *Relay) figure(file, label string) (n int64) {
	if own, _ := os.ReadFile("/proc/self/" + file); !strings.Contains(string(own), label) {
		r.t.Skip("needs " + label + " in /proc")
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", r.cmd.Process.Pid, file))
	_, rest, ok := strings.Cut(string(text), label)
	require.True(r.t, ok && !r.Exited(), "the relay has exited")
	_, err := fmt.Sscan(rest, &n)
	require.NoError(r.t, err)
	return n
}

// CPUTime waits for the process to end, and returns the time that it has run for.
func (r *Relay) CPUTime() time.Duration {
	r.Wait()
	return r.cmd.ProcessState.UserTime() + r.cmd.ProcessState.SystemTime()
}
