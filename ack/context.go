package ack

import (
	"context"
	"time"
)

// Context returns the context for work on the value: it is cancelled when the value's epoch ends, and [FromContext]
// finds h in it. It costs no allocation. A nil handle has none, and returns otherwise.
func (h *Handle) Context(otherwise context.Context) context.Context {
	if h == nil {
		return otherwise
	}
	return (*handleContext)(h)
}

// FromContext returns the handle that ctx was made for, or nil.
func FromContext(ctx context.Context) *Handle {
	if c, ok := ctx.(*handleContext); ok {
		return (*Handle)(c)
	}
	h, _ := ctx.Value(handleKey{}).(*Handle)
	return h
}

type handleKey struct{}

// A handleContext is the handle itself, so it stays true if a call keeps it. One mutable context per worker would be
// as cheap, but would name the wrong record to any goroutine that outlives its call.
type handleContext Handle

func (*handleContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *handleContext) Done() <-chan struct{}     { return c.block.epoch.ctx.Done() }
func (c *handleContext) Err() error                { return c.block.epoch.ctx.Err() }

// String keeps a printed context from showing the records behind it.
func (c *handleContext) String() string { return "ack.Handle(" + (*Handle)(c).Origin().String() + ")" }

func (c *handleContext) Value(key any) any {
	if key == (handleKey{}) {
		return (*Handle)(c)
	}
	return c.block.epoch.ctx.Value(key)
}
