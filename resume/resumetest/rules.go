package resumetest

import (
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/resume"
)

type rule struct {
	name   string
	shared bool
	check  func(*trial)
}

func both(name string, check func(*trial)) []rule {
	return []rule{{name, false, check}, {name, true, check}}
}

var rules = slices.Concat(
	both("the latest positions outlive their session", latest),
	both("a save needs a fence", needsFence),
	both("a fence stops a save that is under way", fenceRace),
	both("a session is safe from any goroutine", concurrent),
	[]rule{
		{"a second instance fences the first", false, secondInstance},
		{"members fence key by key", true, keyByKey},
		{"a save stores all or nothing", true, allOrNothing},
		{"names and keys are kept apart", true, oddNames},
		{"a position comes back as it was saved", true, verbatim},
	},
)

var a, b, c = resume.Key{Topic: "t"}, resume.Key{Topic: "t", Partition: 1}, resume.Key{Topic: "u"}

func at(offset int64) resume.Position { return resume.Position{Offset: offset} }

func latest(t *trial) {
	s := t.open(a, b, c, a)
	s.holds(nil, a, b, c)
	must("Save of nothing", s.save(nil))
	must("Save", s.save(positions{a: {Offset: 9, Gaps: "gaps", TopicID: "id", LeaderEpoch: 3, Opaque: []byte("x")}, b: at(0)}))
	must("Save of a lower position", s.save(positions{a: at(4)}))
	s.holds(positions{a: at(4), b: at(0)}, c)
	s.holds(positions{b: at(0)})
	s.holds(nil)
	must("Close", t.close())
	t.open(a, c).holds(positions{a: at(4), b: at(0)}, c)
}

func needsFence(t *trial) {
	s := t.open(a)
	s.refuses(positions{b: at(1)})
	must("Save after a refusal", s.save(positions{a: at(1)}))
	s.holds(positions{a: at(1)}, b)
}

func secondInstance(t *trial) {
	first := t.open(a, b)
	must("Save", first.save(positions{a: at(1)}))
	second := t.open()
	first.refuses(positions{a: at(2)})
	must("Fence", second.fence(a))
	expect(isFenced(first.fence(a)), "the first instance could fence the second")
	first.refuses(positions{b: at(2)})
	second.holds(positions{a: at(1)}, b)
	must("Save by the second", second.save(positions{a: at(3)}))
}

func keyByKey(t *trial) {
	first := t.open(a, b)
	must("Save", first.save(positions{a: at(1), b: at(1)}))
	second := t.open(b)
	keys := first.refuses(positions{a: at(2), b: at(2)})
	expect(slices.Equal(keys, []resume.Key{b}), "the error's Keys are %v, and not %v", keys, b)
	must("Save of the key that was kept", first.save(positions{a: at(3)}))
	must("Save of the key that was gained", second.save(positions{b: at(4)}))
	second.holds(positions{a: at(3), b: at(4)})
	must("Fence", first.fence(b))
	first.holds(positions{b: at(4)})
	second.refuses(positions{b: at(5)})
	must("Save of the key that was taken back", first.save(positions{b: at(6)}))
}

func allOrNothing(t *trial) {
	before, after := positions{}, positions{}
	for i := range int32(20) {
		before[resume.Key{Topic: "t", Partition: i}], after[resume.Key{Topic: "t", Partition: i}] = at(1), at(2)
	}
	first := t.open(keysOf(before)...)
	must("Save", first.save(before))
	second := t.open(b)
	first.refuses(after)
	second.holds(before)
}

func oddNames(t *trial) {
	topics := []string{"", "t", "T", "t ", "t/0", "t/t", "t%2F0", "0/t", "t#owner", `'";--\`, "{a,b}", "NULL", "堰\n", strings.Repeat("k", 1000)}
	var sessions []session
	var saved []positions
	for i, suffix := range []string{"", "/t", "%2Ft", "/#owner", " '\"堰"} {
		p := positions{}
		for j, topic := range topics {
			p[resume.Key{Topic: topic}] = at(int64(1000*i + 2*j))
			p[resume.Key{Topic: topic, Partition: math.MaxInt32}] = at(int64(1000*i + 2*j + 1))
		}
		sessions, saved = append(sessions, t.openAs(t.name+suffix, keysOf(p)...)), append(saved, p)
	}
	for i, s := range sessions {
		must("Save", s.save(saved[i]))
	}
	for i, s := range sessions {
		s.holds(saved[i])
	}
}

func verbatim(t *trial) {
	opaque := make([]byte, resume.MaxOpaque)
	for i := range opaque {
		opaque[i] = byte(i)
	}
	p := positions{
		a: {Offset: math.MaxInt64, Gaps: strings.Repeat("g:-_", 8<<10), LeaderEpoch: math.MaxInt32, TopicID: "q1Sh-9_ISia_zwGINzRvyQ"},
		b: {Opaque: opaque},
		c: {LeaderEpoch: -1, Opaque: []byte{0}},
	}
	must("Save", t.open(a, b, c).save(p))
	t.open().holds(p)
}

// together runs the functions at once, and fails if any has.
func together(fns ...func()) {
	errs := make([]error, len(fns))
	var running sync.WaitGroup
	for i, fn := range fns {
		running.Go(func() { errs[i] = attempt(fn) })
	}
	running.Wait()
	must("at once", errors.Join(errs...))
}

func concurrent(t *trial) {
	s := t.open()
	var users []func()
	for i := range int32(4) {
		users = append(users, func() {
			key := resume.Key{Topic: "t", Partition: i}
			must("Fence", s.fence(key))
			for offset := range int64(3) {
				must("Save", s.save(positions{key: at(offset)}))
				s.holds(positions{key: at(offset)})
			}
		})
	}
	together(users...)
}

// fenceRace checks that what a new owner loads is final: it has every save that succeeded, and none lands later.
func fenceRace(t *trial) {
	old := t.open(a, b)
	for round := range int64(4) {
		var saved atomic.Int64
		var over atomic.Bool
		var next session
		var seen positions
		must("Save", old.save(positions{a: at(round << 32), b: at(round << 32)}))
		saved.Store(round << 32)
		together(func() {
			for n := saved.Load() + 1; !over.Load(); n++ {
				err := old.save(positions{a: at(n), b: at(n)})
				if isFenced(err) {
					return
				}
				must("Save", err)
				saved.Store(n)
			}
		}, func() {
			defer over.Store(true)
			next = t.open(a, b)
			seen = next.load(a, b)
		})
		expect(seen[a].Offset == seen[b].Offset, "the new owner loaded a part of a save")
		expect(seen[a].Offset >= saved.Load(), "the new owner loaded %d, though %d was saved", seen[a].Offset, saved.Load())
		next.holds(positions{a: at(seen[a].Offset), b: at(seen[a].Offset)})
		old = next
	}
}
