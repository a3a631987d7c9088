package tracing

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafkatest"
)

func TestARootIsKeptForAsLongAsItsHandle(t *testing.T) {
	t.Parallel()
	rs := new(roots)
	tracker := ack.NewTracker(ack.NewEpoch(t.Context()), "orders", 0, ack.Position{})
	held, settled := tracker.Track([]int64{0}, nil).At(0), tracker.Track([]int64{1}, nil).At(0)
	rs.keep(held, trace.SpanContext{}, "orders")
	rs.keep(settled, trace.SpanContext{}, "orders")
	require.NoError(t, settled.Ack())
	kafkatest.Eventually(t, "one root is forgotten", func() bool { runtime.GC(); return rs.count.Load() == 1 })
	require.NotNil(t, rs.find(held))
	runtime.KeepAlive(tracker)
}
