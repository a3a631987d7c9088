package health_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
)

type fixed health.Snapshot

func (f fixed) Snapshot() health.Snapshot { return health.Snapshot(f) }

var (
	origin  = ack.Origin{Topic: "orders", Partition: 0, Offset: 41}
	fault   = &health.Fault{Err: errors.New("card 4111 was declined"), Stage: "charge", Origin: origin}
	overdue = &health.MaxAgeError{Stage: "charge", Origin: origin, Age: 90 * time.Second, MaxAge: time.Minute}
	outage  = health.Condition{Name: "broker", Detail: "no broker answers"}
)

func TestEachProbeFailsOnlyForItsOwnReasons(t *testing.T) {
	for name, c := range map[string]struct {
		state                fixed
		live, ready, started bool
	}{
		"idle":                  {fixed{Phase: health.Idle}, true, false, false},
		"starting":              {fixed{Phase: health.Starting}, true, false, false},
		"with no partitions":    {fixed{Phase: health.Running}, true, true, true},
		"with a long line":      {fixed{Phase: health.Running, Partitions: []health.Partition{{InFlight: 1, OldestAge: time.Hour}}}, true, true, true},
		"in an outage":          {fixed{Phase: health.Running, Conditions: []health.Condition{outage}}, true, false, true},
		"holding an old record": {fixed{Phase: health.Running, Overdue: []*health.MaxAgeError{overdue}}, false, false, true},
		"draining":              {fixed{Phase: health.Draining}, true, false, true},
		"stopped":               {fixed{Phase: health.Stopped}, true, false, true},
		"failed":                {fixed{Phase: health.Stopped, Fault: fault}, false, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			check := func(probe health.Probe, path string, passes bool) {
				err := health.Checker{Probe: probe, Pipeline: c.state}.Check(t.Context())
				require.Equal(t, passes, err == nil, path)
				require.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}[passes], get(path, c.state).Code, path)
			}
			check(health.Live, "/livez", c.live)
			check(health.Ready, "/readyz", c.ready)
			check(health.Started, "/startupz", c.started)
		})
	}
}

func TestEveryReasonIsReachableInTheError(t *testing.T) {
	err := health.Ready(health.Snapshot{
		Phase: health.Draining, Fault: fault, Overdue: []*health.MaxAgeError{overdue}, Conditions: []health.Condition{outage},
	})
	for _, reason := range []error{fault, fault.Err, overdue, outage} {
		require.ErrorIs(t, err, reason)
	}
	require.ErrorContains(t, err, "draining")
}

func TestOldestPassesOverPartitionsWithNothingInFlight(t *testing.T) {
	partitions := []health.Partition{{OldestAge: time.Hour}, {InFlight: 1, OldestAge: time.Second}, {InFlight: 1, OldestAge: time.Minute}}
	oldest, ok := health.Snapshot{Partitions: partitions}.Oldest()
	require.True(t, ok)
	require.Equal(t, partitions[2], oldest)
	_, ok = health.Snapshot{Partitions: partitions[:1]}.Oldest()
	require.False(t, ok)
}
