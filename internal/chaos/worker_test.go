//go:build linux

package chaos

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/kafkatest"
)

// A worker is a relay behind a proxy of its own.
type worker struct {
	*kafkatest.Relay
	proxy    *kafkatest.Proxy
	slot     int       // it keeps its transactional id when it is restarted
	quiet    time.Time // it is not probed until then, being frozen or just thawed
	replaced bool      // a second instance has started, so it must exit
}

// excuses are the reasons for which a worker may exit under faults, by the name that they are counted under.
var excuses = map[string]*regexp.Regexp{
	"exit: fenced":             regexp.MustCompile(`resume: fenced|PRODUCER_FENCED`),
	"exit: unknown outcome":    regexp.MustCompile(`the outcome of a transaction .* is unknown`),
	"exit: unreachable start":  regexp.MustCompile(`stream: opening .*(cannot use Kafka|context deadline|EOF|connection re|closed)`),
	"exit: last commit failed": regexp.MustCompile(`stream: closing "(kafka|share)"`),
}

func (r *round) join() {
	r.slots++
	r.start(r.slots, r.Proxy())
}

func (r *round) start(slot int, proxy *kafkatest.Proxy) {
	args := []string{
		"-from", r.from, "-to", r.to, "-group", r.group, "-mode", r.mode.mode, "-via", proxy.Via(),
		"-workers", "256", "-work", "10ms", "-max-age", maxAge.String(),
	}
	if r.protocol != "" {
		args = append(args, "-protocol", r.protocol, "-session-timeout", "4s")
	}
	switch r.mode.mode {
	case "exactly-once":
		args = append(args, "-id", r.id(slot), "-copies", "2", "-batch", fmt.Sprint(batchSize))
	case "share":
		args = append(args, "-on-failure", "dead-letter")
	default:
		args = append(args, "-commit-interval", "200ms")
	}
	w := &worker{Relay: r.Relay(args...), proxy: proxy, slot: slot}
	r.workers = append(r.workers, w)
	// Until it listens it has no handler for SIGTERM either.
	kafkatest.Eventually(r.t, "the relay listens", func() bool { status, _ := w.Get("/livez"); return status != 0 || w.Exited() })
}

func (r *round) id(slot int) string { return fmt.Sprint(r.group, "-", slot) }

func (r *round) any() *worker { return r.workers[r.random.IntN(len(r.workers))] }

func (r *round) forget(w *worker) {
	r.workers = slices.DeleteFunc(r.workers, func(other *worker) bool { return other == w })
}

func (r *round) kill(w *worker) {
	w.Kill()
	r.forget(w)
}

func (r *round) terminate(w *worker) {
	if !w.Exited() {
		w.Signal(syscall.SIGTERM)
	}
	if w.Wait() != 0 {
		r.excuse(w)
	}
	r.forget(w)
}

// restart ends a worker, unless it has ended by itself and been replaced, and starts another in its place.
func (r *round) restart(w *worker, end func(*worker)) {
	if slices.Contains(r.workers, w) {
		end(w)
		r.start(w.slot, w.proxy)
	}
}

// excuse fails the test unless the worker has exited for a reason that the faults explain.
func (r *round) excuse(w *worker) {
	_, reason, _ := strings.Cut(w.Stderr(), "relay: ")
	for name, pattern := range excuses {
		if pattern.MatchString(reason) && (!r.gentle || w.replaced) {
			r.tally[name]++
			return
		}
	}
	require.FailNow(r.t, "a worker exited with no excuse", "%v, in slot %d:\n%s", w.State(), w.slot, w.Stderr())
}

// supervise does what an orchestrator would, but takes a record past the max age for a lie: no call here is slow.
func (r *round) supervise() {
	for _, w := range slices.Clone(r.workers) {
		switch {
		case w.Exited():
			r.excuse(w)
			if r.forget(w); !w.replaced {
				r.start(w.slot, w.proxy)
			}
		case time.Now().After(w.quiet):
			_, body := w.Get("/livez")
			require.NotContains(r.t, body, "past the max age")
		}
	}
}
