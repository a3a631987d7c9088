//go:build synctests

package chaos

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

type simStream = stream.Stream[*kgo.Record]

// A simShape is a random pipeline, and what it must make of each input. Only a record's value decides its fate.
type simShape struct {
	names   []string
	stages  []func(simStream, *simCalls) simStream
	ordered bool
	batched bool // from here on, a failure would be that of other records too
	mixes   bool // a batch can span partitions
	fanned  bool
	// fates has, for each stage that drops or fails records, what it does to one.
	fates []func(*kgo.Record) simFate
}

type simFate int

const (
	simPassed simFate = iota
	simDropped
	simFailed
)

var errSimPoison = errors.New("a call was told to stop the pipeline")

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// simDie gives each record a number below sides, which differs from one salt to the next.
func simDie(r *kgo.Record, salt, sides int) int {
	h := fnv.New64a()
	_, _ = h.Write(r.Value)
	return rand.New(rand.NewPCG(h.Sum64(), uint64(salt))).IntN(sides)
}

func newSimShape(r *rand.Rand) *simShape {
	s := &simShape{ordered: true}
	for range 1 + r.IntN(5) {
		oneOf(r, s.addFilter, s.addFanOut, s.addBatch, s.addBatch, s.addBuffer, s.addCall, s.addCall, s.addCall)(r, r.Int())
	}
	return s
}

func (s *simShape) add(name string, stage func(simStream, *simCalls) simStream) {
	s.names, s.stages = append(s.names, name), append(s.stages, stage)
}

func (s *simShape) addFate(fate simFate, hit func(*kgo.Record) bool) {
	s.fates = append(s.fates, func(r *kgo.Record) simFate {
		if hit(r) {
			return fate
		}
		return simPassed
	})
}

func (s *simShape) addFilter(r *rand.Rand, salt int) {
	keptOfTen := oneOf(r, 1, 5, 9)
	drop := func(r *kgo.Record) bool { return simDie(r, salt, 10) >= keptOfTen }
	s.addFate(simDropped, drop)
	s.add("Filter", func(in simStream, _ *simCalls) simStream {
		return stream.Filter(in, func(r *kgo.Record) bool { return !drop(r) })
	})
}

func simCopies(r *kgo.Record) int { return 1 + simDie(r, 0, 3) }

func (s *simShape) addFanOut(*rand.Rand, int) {
	if s.fanned {
		return
	}
	s.fanned = true
	s.add("FlatMap", func(in simStream, _ *simCalls) simStream {
		return stream.FlatMap(in, func(_ context.Context, r *kgo.Record) (copies []*kgo.Record, _ error) {
			for i := range simCopies(r) {
				copies = append(copies, &kgo.Record{Key: r.Key, Value: r.Value, Headers: []kgo.RecordHeader{{Key: "copy", Value: []byte(strconv.Itoa(i))}}})
			}
			return copies, nil
		})
	})
}

func (s *simShape) addBatch(r *rand.Rand, _ int) {
	size, wait, byKey := oneOf(r, 2, 7, 40), oneOf(r, 5*time.Millisecond, 300*time.Millisecond, 3*time.Second), r.IntN(2) == 0
	s.batched, s.mixes = true, s.mixes || !byKey
	s.add(fmt.Sprintf("Batch(%d, %v, by key %t)", size, wait, byKey), func(in simStream, _ *simCalls) simStream {
		if byKey {
			return stream.Flatten(stream.BatchByKey(in, size, wait, source.Key))
		}
		return stream.Flatten(stream.Batch(in, size, wait))
	})
}

func (s *simShape) addBuffer(r *rand.Rand, _ int) {
	size := oneOf(r, 1, 30)
	s.add(fmt.Sprintf("Buffer(%d)", size), func(in simStream, _ *simCalls) simStream { return stream.Buffer(in, size) })
}

func (s *simShape) addCall(r *rand.Rand, salt int) {
	kind, workers := oneOf(r, "Map", "MapByKey", "MapByKey", "MapOrdered", "MapUnordered"), oneOf(r, 2, 16)
	call := simCall{salt: salt, work: oneOf(r, 0, time.Millisecond, 5*time.Millisecond), flaky: r.IntN(2) == 0, fails: !s.batched && r.IntN(2) == 0}
	s.ordered = s.ordered && kind != "MapUnordered"
	s.addFate(simFailed, call.refuses)
	s.add(fmt.Sprintf("%s(%d, %v, flaky %t, fails %t)", kind, workers, call.work, call.flaky, call.fails), func(in simStream, calls *simCalls) simStream {
		fn := func(ctx context.Context, r *kgo.Record) (*kgo.Record, error) { return r, call.run(ctx, calls, r) }
		retry := stream.Retry(stream.Backoff{Attempts: 3, Min: 20 * time.Millisecond})
		switch kind {
		case "MapByKey":
			return stream.MapByKey(in, workers, source.Key, fn, retry)
		case "MapOrdered":
			return stream.MapOrdered(in, workers, fn, retry)
		case "MapUnordered":
			return stream.MapUnordered(in, workers, fn, retry)
		}
		return stream.Map(in, fn, retry)
	})
}

// A simCall is a user's function. It is now and then slow, may fail once and then succeed, and may fail for good.
type simCall struct {
	salt         int
	work         time.Duration
	flaky, fails bool
}

// simCalls is what one member's calls share.
type simCalls struct {
	tried    sync.Map
	poisoned atomic.Bool
}

func (c simCall) refuses(r *kgo.Record) bool { return c.fails && simDie(r, c.salt, 20) == 0 }

func (c simCall) run(ctx context.Context, calls *simCalls, r *kgo.Record) error {
	work := c.work
	if simDie(r, c.salt+1, 100) == 0 {
		work *= 60
	}
	select {
	case <-time.After(work):
	case <-ctx.Done():
		return ctx.Err()
	}
	switch {
	case calls.poisoned.CompareAndSwap(true, false):
		return stream.Fatal(errSimPoison)
	case c.refuses(r):
		return stream.Permanent(errors.New("a bad record"))
	case c.flaky && simDie(r, c.salt+2, 25) == 0:
		if _, again := calls.tried.LoadOrStore(fmt.Sprintf("%d %s %d", c.salt, r.Value, copyOf(r)), true); !again {
			return errors.New("try again")
		}
	}
	return nil
}

func (s *simShape) fate(r *kgo.Record) simFate {
	for _, decide := range s.fates {
		if fate := decide(r); fate != simPassed {
			return fate
		}
	}
	return simPassed
}

// outputs and letters count what an input must become.
func (s *simShape) outputs(r *kgo.Record) int {
	switch {
	case s.fate(r) != simPassed:
		return 0
	case s.fanned:
		return simCopies(r)
	}
	return 1
}

func (s *simShape) letters(r *kgo.Record) int {
	if s.fate(r) == simFailed {
		return 1
	}
	return 0
}
