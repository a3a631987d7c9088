package stream

import (
	"context"
	"iter"
)

// Values runs the stream while it is iterated over. It yields each value, in order, and acks it when the loop's body
// has finished with it. Leaving the loop aborts the pipeline, and the value in hand is left for redelivery. If Run
// fails, its error is yielded last.
func Values[T any](ctx context.Context, s Stream[T], opts ...Option) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		l := &loop[T]{chunks: make(chan []item[T]), handedBack: make(chan struct{}, 1)}
		p, ended := To(s, Sink[T]{l.attach}, opts...), make(chan struct{})
		var err error
		go func() {
			defer close(ended)
			err = p.Run(ctx)
		}()
		defer func() {
			p.Abort()
			<-ended
		}()
		for {
			select {
			case chunk := <-l.chunks:
				if !l.run(chunk, yield) {
					return
				}
			case <-ended:
				if err != nil {
					var zero T
					yield(zero, err)
				}
				return
			}
		}
	}
}

// A loop is a sink whose calls are made on the goroutine of a range loop. Its queue lends it each chunk, and with that
// the queue's watch.
type loop[T any] struct {
	stage      *stage
	watch      *watch
	chunks     chan []item[T]
	handedBack chan struct{}
}

func (l *loop[T]) attach(in *outlet[T]) {
	q := newQueue[T](in.run, 1)
	q.feed(in)
	out := q.outlet(in.flow)
	l.stage, l.watch = newStage(out.flow, kind{name: "values", sink: true, noCall: true}, nil), out.watch
	out.end = func() {}
	q.each = func(chunk []item[T], i *int) {
		*i = len(chunk)
		select {
		case l.chunks <- chunk:
			<-l.handedBack
		case <-in.run.aborted:
			releaseAll(chunk)
		}
	}
}

// run gives the loop's body each value, and reports whether it wants more.
func (l *loop[T]) run(chunk []item[T], yield func(T, error) bool) (more bool) {
	defer func() { // also when the body panics
		if !more {
			l.stage.run.abort()
			releaseAll(chunk)
		}
		l.watch.leave()
		l.handedBack <- struct{}{}
	}()
	for ; len(chunk) > 0; chunk = chunk[1:] {
		if h := chunk[0].handle; l.stage.admit(l.watch, h) {
			l.stage.count(l.watch, 1)
			if l.watch.enter(l.stage, h); !yield(chunk[0].value, nil) {
				return false
			}
			done(h)
		}
	}
	return true
}

func releaseAll[T any](items []item[T]) {
	for _, it := range items {
		it.handle.Release()
	}
}
