package resumetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// retryLimit is how long a call is made again after errors that are not permanent.
const retryLimit = 30 * time.Second

// Check puts the store through loads, saves and fences, alone and shared, and returns an error that names each rule that
// it breaks. It uses consumer names of its own, and leaves their positions in the store.
func Check(ctx context.Context, store resume.Store) error {
	errs := make([]error, len(rules))
	var running sync.WaitGroup
	for i, rule := range rules {
		running.Go(func() {
			t := &trial{ctx: ctx, store: store, name: "resumetest-" + rand.Text(), shared: rule.shared}
			if err := errors.Join(attempt(func() { rule.check(t) }), t.close()); err != nil {
				errs[i] = fmt.Errorf("resumetest: %s (Shared is %v): %w", rule.name, rule.shared, err)
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

// A breach unwinds a rule at its first failure.
type breach struct{ error }

func attempt(check func()) (err error) {
	defer func() {
		value := recover()
		if b, ok := value.(breach); ok {
			err = b.error
		} else if value != nil {
			panic(value)
		}
	}()
	check()
	return nil
}

func must(what string, err error) {
	if err != nil {
		panic(breach{fmt.Errorf("%s: %w", what, err)})
	}
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(breach{fmt.Errorf(format, args...)})
	}
}

type positions = map[resume.Key]resume.Position

// A trial is one rule's use of the store.
type trial struct {
	ctx    context.Context
	store  resume.Store
	name   string
	shared bool
	opened []resume.Session
}

// open begins a session of the trial's consumer, and fences the keys.
func (t *trial) open(keys ...resume.Key) session { return t.openAs(t.name, keys...) }

func (t *trial) openAs(name string, keys ...resume.Key) session {
	opened, err := t.store.Open(t.ctx, resume.Consumer{Name: name, Shared: t.shared})
	must("Open", err)
	t.opened = append(t.opened, opened)
	s := session{t.ctx, opened}
	must("Fence", s.fence(keys...))
	return s
}

func (t *trial) close() (err error) {
	for _, s := range t.opened {
		err = errors.Join(err, s.Close(t.ctx))
	}
	t.opened = nil
	return err
}

// A session tries again where a source would.
type session struct {
	ctx context.Context
	resume.Session
}

func (s session) retry(call func(context.Context) error) error {
	return kafka.Persist(s.ctx, retryLimit, func(err error) bool { return isFenced(err) || stream.IsPermanent(err) }, call)
}

func isFenced(err error) bool {
	_, fenced := errors.AsType[*resume.FencedError](err)
	return fenced
}

func (s session) fence(keys ...resume.Key) error {
	return s.retry(func(ctx context.Context) error { return s.Fence(ctx, keys) })
}

func (s session) save(p positions) error {
	return s.retry(func(ctx context.Context) error { return s.Save(ctx, maps.Clone(p)) })
}

func (s session) load(keys ...resume.Key) (p positions) {
	must("Load", s.retry(func(ctx context.Context) (err error) { p, err = s.Load(ctx, keys); return err }))
	return p
}

// holds checks that the store has these positions, and none for the absent keys.
func (s session) holds(want positions, absent ...resume.Key) {
	got := s.load(append(keysOf(want), absent...)...)
	for key, p := range want {
		loaded, ok := got[key]
		expect(ok, "Load gave no position for %s", brief(key))
		if len(loaded.Opaque) == 0 {
			loaded.Opaque = nil
		}
		if !reflect.DeepEqual(p, loaded) {
			expect(false, "Load gave %s for %s, and not %s", brief(loaded), brief(key), brief(p))
		}
	}
	expect(len(got) == len(want), "Load gave %d positions, and not %d", len(got), len(want))
}

// refuses checks that a save is fenced, and returns the keys that the error lists.
func (s session) refuses(p positions) []resume.Key {
	err := s.save(p)
	fenced, ok := errors.AsType[*resume.FencedError](err)
	expect(ok, "Save gave %v, and not a *FencedError", err)
	return fenced.Keys
}

func keysOf(p positions) []resume.Key { return slices.Collect(maps.Keys(p)) }

func brief[T resume.Key | resume.Position](v T) string {
	return fmt.Sprintf("%.120q", fmt.Sprintf("%+v", v))
}
