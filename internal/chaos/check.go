// Package chaos tests Weir's guarantees under faults that are drawn from a seed: on relay processes against three real
// brokers, and on random pipelines in process. Both are judged by [Check], which knows nothing of Weir.
package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The kinds of violation.
var (
	ErrLost     = errors.New("lost")
	ErrDoubled  = errors.New("doubled")
	ErrOrder    = errors.New("out of order")
	ErrInvented = errors.New("not an input")
)

// A Promise is what a run must keep, besides losing nothing.
type Promise struct {
	// Copies returns how many outputs an input has, numbered in the header "copy" if there are several. Nil means 1.
	Copies func(*kgo.Record) int
	// Once forbids duplicates.
	Once bool
	// Ordered requires each key's outputs to appear for the first time in the order of their inputs.
	Ordered bool
}

// A Verdict is the result of a check.
type Verdict struct {
	Inputs, Outputs, Duplicates int
	// Err has the first violation of each kind, or is nil.
	Err error
}

// Check compares what a topic held with what was made of it. Each input must have a value of its own, and each key must
// stay in one partition on either side.
func Check(inputs, outputs []*kgo.Record, promise Promise) Verdict {
	// Each expected output gets a place, in the order of the inputs.
	type expected struct{ input, first, copies int }
	byValue, places := make(map[string]expected, len(inputs)), 0
	for i, r := range inputs {
		e := expected{i, places, 1}
		if promise.Copies != nil {
			e.copies = promise.Copies(r)
		}
		byValue[string(r.Value)], places = e, places+e.copies
	}
	v, found := Verdict{Inputs: len(inputs), Outputs: len(outputs)}, map[error]bool{}
	violate := func(kind error, side string, r *kgo.Record) {
		if !found[kind] {
			found[kind] = true
			v.Err = errors.Join(v.Err, fmt.Errorf("%w: %s %.40q of key %q at partition %d offset %d", kind, side, r.Value, r.Key, r.Partition, r.Offset))
		}
	}
	seen, latest := make([]bool, places), map[string]int{}
	for _, r := range outputs {
		e, ok := byValue[string(r.Value)]
		place := e.first + copyOf(r)
		switch {
		case !ok || place >= e.first+e.copies || string(inputs[e.input].Key) != string(r.Key):
			violate(ErrInvented, "output", r)
		case seen[place]:
			if v.Duplicates++; promise.Once {
				violate(ErrDoubled, "output", r)
			}
		default:
			if promise.Ordered && place < latest[string(r.Key)] {
				violate(ErrOrder, "output", r)
			}
			seen[place], latest[string(r.Key)] = true, place
		}
	}
	for _, r := range inputs {
		e := byValue[string(r.Value)]
		if slices.Contains(seen[e.first:e.first+e.copies], false) {
			violate(ErrLost, "input", r)
		}
	}
	return v
}

func copyOf(r *kgo.Record) int {
	for _, h := range r.Headers {
		if n, err := strconv.ParseUint(string(h.Value), 10, 16); h.Key == "copy" && err == nil {
			return int(n)
		}
	}
	return 0
}
