package health_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

func get(path string, pipelines ...health.Reporter) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	health.Handler(pipelines...).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestTheBodyHasTheMicroProfileShapeAndNamesTheRecord(t *testing.T) {
	partitions := []health.Partition{{Topic: "refunds", Partition: 3, InFlight: 2, Oldest: 7, OldestAge: 100 * time.Second}}
	w := get("/internal/health/livez",
		fixed{Name: "stuck", Phase: health.Running, InFlight: 2, Partitions: partitions, Overdue: []*health.MaxAgeError{overdue}},
		fixed{Name: "busy", Phase: health.Running, InFlight: 2, Partitions: partitions},
		fixed{Name: "quiet", Phase: health.Running})
	require.Equal(t, http.StatusServiceUnavailable, w.Code)
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	require.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	require.JSONEq(t, `{"status": "DOWN", "checks": [
		{"name": "stuck", "status": "DOWN", "data": {
			"phase": "running", "inFlight": 2, "oldestAgeSeconds": 100,
			"stage": "charge", "topic": "orders", "partition": 0, "offset": 41, "ageSeconds": 90,
			"reason": "health: stage \"charge\" has left topic \"orders\" partition 0 offset 41 unsettled for 1m30s, past the max age of 1m0s"}},
		{"name": "busy", "status": "UP", "data": {
			"phase": "running", "inFlight": 2, "oldestAgeSeconds": 100, "topic": "refunds", "partition": 3, "offset": 7}},
		{"name": "quiet", "status": "UP", "data": {"phase": "running", "inFlight": 0, "oldestAgeSeconds": 0}}
	]}`, w.Body.String())
}

func TestNoPipelinesIsAnEmptyListOfChecks(t *testing.T) {
	require.JSONEq(t, `{"status": "UP", "checks": []}`, get("/readyz").Body.String())
}

func TestAMisspeltProbeIsNotFound(t *testing.T) {
	require.Equal(t, http.StatusNotFound, get("/lives", fixed{}).Code)
}

func TestANameStaysText(t *testing.T) {
	const name = `<b>"billing"</b>`
	var body struct{ Checks []struct{ Name string } }
	w := get("/livez", fixed{Name: name})
	require.NotContains(t, w.Body.String(), "<b>")
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &body))
	require.Equal(t, name, body.Checks[0].Name)
}

func TestAResponseHoldsNoTextFromUserCode(t *testing.T) {
	const secret = "card 4111"
	fail := func(context.Context, int) error { return errors.New(secret) }
	failingPolicy := stream.OnFailure(stream.Each(func(_ context.Context, f *stream.Failure) error { return f }))
	one := stream.FromSlice([]int{1})
	for name, p := range map[string]*stream.Pipeline{
		"an error":         stream.ForEach(one, fail),
		"a panic":          stream.ForEach(one, func(context.Context, int) error { panic(secret) }),
		"a nack":           stream.To(one, stream.Manual(func(m stream.Message[int]) { _ = m.Nack(errors.New(secret)) })),
		"a policy's error": stream.ForEach(one, fail, failingPolicy),
		"a source's panic": stream.To(stream.FromSeq(func(func(int) bool) { panic(secret) }), stream.Discard[int]()),
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, p.Run(t.Context()), secret)
			for _, path := range []string{"/livez", "/readyz", "/startupz"} {
				w := get(path, p)
				require.Equal(t, http.StatusServiceUnavailable, w.Code)
				require.NotContains(t, w.Body.String(), secret)
			}
			page := get("/statusz", p).Body.String()
			require.Contains(t, page, "Not live")
			require.NotContains(t, page, secret)
		})
	}
}
