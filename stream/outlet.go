package stream

import "github.com/weir/weir/ack"

// An outlet is where one stage of a run hands its values to the next, which fills in the functions. They are called
// by one goroutine at a time, the owner of the watch.
type outlet[T any] struct {
	flow
	watch *watch
	// emit runs the following stages, and a panic in their user code passes through it: a defer around each call would
	// double the cost of a stage. A caller with more to do afterwards uses send or sendAll.
	emit func(T, *ack.Handle)
	// emitAll, if set, takes a chunk for less than emit would take its values. If it calls user code, it keeps index
	// at the value in hand.
	emitAll func([]T, *ack.Block)
	end     func() // nothing more will be emitted
	// acks is true if emit only acks, so that any goroutine may call it.
	acks bool

	index int // of through
}

// send emits a value, and deals with any panic.
func (o *outlet[T]) send(v T, h *ack.Handle) {
	returned := false
	defer o.rescue(&returned)
	o.emit(v, h)
	returned = true
}

// sendAll sends each value with the block's handle of the same index. It calls before, if that is set, ahead of each
// value that arrives during an outage.
func (o *outlet[T]) sendAll(values []T, handles *ack.Block, before func()) {
	outages := &o.run.intake.outages
	o.through(len(values), func(i *int) {
		if o.emitAll != nil && (before == nil || outages.Load() == 0) && *i == 0 {
			o.emitAll(values, handles)
			*i = len(values)
		}
		for ; *i < len(values); *i++ {
			if before != nil && outages.Load() > 0 {
				before()
			}
			o.emit(values[*i], handles.At(*i))
		}
	})
}

// through runs a loop that counts i up to n. After a panic it runs the loop again, from the next index.
func (o *outlet[T]) through(n int, loop func(i *int)) {
	for o.index = 0; o.index < n; o.index++ {
		func() {
			returned := false
			defer o.rescue(&returned)
			loop(&o.index)
			returned = true
		}()
	}
}

// rescue blames a panic on the call that the goroutine was in.
func (o *outlet[T]) rescue(returned *bool) {
	if !*returned {
		o.run.stages[max(o.watch.stage(), 1)-1].crashed(o.watch.ownHandle, recover())
	}
}
