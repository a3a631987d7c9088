package tracing

import (
	"runtime"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/ack"
)

// roots remembers the traces that began in this run, for as long as their handles are in memory. It has every batch's,
// but a record's only if it is sampled, so that the others cost nothing: a stage that is not a record's first, and finds
// no root, knows that it was not.
type roots struct {
	count atomic.Int64
	byKey sync.Map
}

type root struct {
	span  trace.SpanContext
	topic string
}

// A key names a record or a batch, and does not keep its handle alive.
type key struct {
	first   ack.Origin
	records int
}

func keyOf(h *ack.Handle) key { return key{h.Origin(), h.Weight()} }

func (rs *roots) find(h *ack.Handle) *root {
	if rs.count.Load() == 0 {
		return nil
	}
	found, _ := rs.byKey.Load(keyOf(h))
	r, _ := found.(*root)
	return r
}

func (rs *roots) keep(h *ack.Handle, span trace.SpanContext, topic string) {
	k := keyOf(h)
	if _, taken := rs.byKey.LoadOrStore(k, &root{span, topic}); !taken {
		rs.count.Add(1)
		runtime.AddCleanup(h, rs.forget, k)
	}
}

func (rs *roots) forget(k key) {
	rs.byKey.Delete(k)
	rs.count.Add(-1)
}
