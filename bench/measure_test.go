package bench

import (
	"flag"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	rounds = flag.Int("rounds", 3, "timed runs of each contender")
	scale  = flag.Float64("scale", 1, "multiplies the size of every input")
	only   = flag.String("only", "", "run only the contender of this name, to profile it")
)

// ballast gives every contender the same pace of garbage collection. In a small heap, one that keeps a buffer alive
// collects less often, and wins for that alone.
var ballast = make([]byte, 256<<20)

func scaled(n int) int { return max(int(float64(n)**scale), 1) }

// A contender does a job once, and checks its result. It starts the meter at its first item and stops it at its last.
type contender struct {
	name string
	run  func(*meter)
}

type reading struct {
	wall   time.Time
	cpu    time.Duration
	allocs uint64
}

func read() reading {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return reading{time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.Mallocs}
}

type meter struct {
	from, to reading
	started  sync.Once
}

// running is the meter of the contender at work.
var running atomic.Pointer[meter]

func (m *meter) start() { m.started.Do(func() { m.from = read() }) }
func (m *meter) stop()  { m.to = read() }

// count is for a single goroutine to call with the number of each of n items, from 1.
func (m *meter) count(i, n int) {
	if i == 1 {
		m.start()
	}
	if i == n {
		m.stop()
	}
}

// compare runs the contenders in turns, discards the first round, and reports medians for each of n items. The ratios
// are to the first contender, and are medians of each round's ratio. With an ideal time it also reports how much of
// the ideal rate each reached.
func compare(b *testing.B, n int, ideal time.Duration, contenders ...contender) {
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return *only != "" && c.name != *only })
	samples := make([]map[string][]float64, len(contenders))
	for round := range *rounds + 1 {
		var baseWall, baseCPU float64
		for i, c := range contenders {
			runtime.GC()
			var m meter
			running.Store(&m)
			c.run(&m)
			running.Store(nil)
			require.False(b, m.from.wall.IsZero() || m.to.wall.IsZero(), "%s did not time all its items", c.name)
			wall, cpu := float64(m.to.wall.Sub(m.from.wall)), float64(m.to.cpu-m.from.cpu)
			if i == 0 {
				baseWall, baseCPU = wall, max(cpu, 1)
			}
			if round == 0 {
				samples[i] = map[string][]float64{}
				continue
			}
			for unit, v := range map[string]float64{
				"ns/op": wall / float64(n), "cpu-ns/op": cpu / float64(n), "allocs/item": float64(m.to.allocs-m.from.allocs) / float64(n),
				"time-ratio": wall / baseWall, "cpu-ratio": cpu / baseCPU, "%-of-ideal": 100 * float64(ideal) / wall,
			} {
				samples[i][unit] = append(samples[i][unit], v)
			}
		}
	}
	for i, c := range contenders {
		if ideal == 0 {
			delete(samples[i], "%-of-ideal")
		}
		report(b, c.name, samples[i])
	}
	runtime.KeepAlive(ballast)
}

// report prints the medians as a benchmark's line, so that benchstat reads them.
func report(b *testing.B, name string, samples map[string][]float64) {
	b.Run(name, func(b *testing.B) {
		for unit, values := range samples {
			b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
		}
	})
}
