package resume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// MaxOpaque is the most bytes that a position of your own may have.
const MaxOpaque = 256 << 10

// ErrClosed is the result of an update that came after Close.
var ErrClosed = errors.New("resume: the checkpoints are closed")

// Checkpoints keeps the positions of a source of your own in a store. Its methods are safe from any goroutine.
type Checkpoints struct {
	session Session
	host    *host.Host // nil outside a pipeline
	stop    context.CancelFunc
	saving  sync.WaitGroup
	close   sync.Once

	mu      sync.Mutex
	loaded  map[string]bool
	pending map[Key]Position
	waiting []func(error)
	err     error // why nothing more is saved
}

// Open begins to save updates at the interval, which is 5 s if it is 0. With the context of a source's Open, saves that
// keep failing fail the pipeline's readiness, and being fenced stops it.
func Open(ctx context.Context, store Store, consumer Consumer, interval time.Duration) (*Checkpoints, error) {
	if store == nil || interval < 0 {
		return nil, fmt.Errorf("resume: the store is nil, or the interval (%v) is negative", interval)
	}
	c := &Checkpoints{host: host.From(ctx), loaded: map[string]bool{}, pending: map[Key]Position{}}
	onFenced, log := consumer.OnFenced, slog.Default()
	consumer.OnFenced = func(fenced *FencedError) {
		c.fail(fenced)
		if onFenced != nil {
			onFenced(fenced)
		}
	}
	var err error
	if c.session, err = store.Open(ctx, consumer); err != nil {
		return nil, err
	}
	if c.host != nil {
		log = c.host.Log
	}
	throttle := host.NewThrottle(c.host)
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.saving.Go(func() {
		throttle.Run(ctx, cmp.Or(interval, 5*time.Second), func() error { return c.save(ctx) },
			func(err error) { log.Warn("saves keep failing, and will be tried again", "error", err) })
	})
	return c, nil
}

// Load takes the key over from any other instance, and returns its position, or nil if it has none. Call it before the
// key's first update. It waits for the store to be loaded, through an outage too, until ctx ends; an error never means
// that there is no position.
func (c *Checkpoints) Load(ctx context.Context, key string) ([]byte, error) {
	keys := []Key{{Topic: key}}
	var positions map[Key]Position
	final := func(err error) bool { return isFinal(err) || c.ended() != nil }
	err := kafka.Persist(ctx, math.MaxInt64, final, func(ctx context.Context) (err error) {
		if err := c.ended(); err != nil {
			return err
		}
		if err := c.session.Fence(ctx, keys); err != nil {
			return err
		}
		positions, err = c.session.Load(ctx, keys)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded[key] = true
	return positions[keys[0]].Opaque, nil
}

func isFinal(err error) bool {
	_, fenced := errors.AsType[*FencedError](err)
	return fenced || stream.IsPermanent(err)
}

// ended returns why nothing more is saved, if that is so.
func (c *Checkpoints) ended() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Update makes position the key's, at the next save. It does not block. If done is not nil it is called once: with nil
// when this position or a later one is stored, or with the reason why none will be. A failed save is tried again.
// done must be brief, and must not call Close.
func (c *Checkpoints) Update(key string, position []byte, done func(error)) {
	if err := c.enqueue(key, position, done); err != nil {
		if done != nil {
			done(err)
		}
		c.fail(err)
	}
}

func (c *Checkpoints) enqueue(key string, position []byte, done func(error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return c.err
	case len(position) == 0 || len(position) > MaxOpaque:
		return fmt.Errorf("resume: the position of %q has %d bytes; it must have from 1 to %d", key, len(position), MaxOpaque)
	case !c.loaded[key]:
		return fmt.Errorf("resume: the position of %q was updated before it was loaded; call Load first", key)
	}
	c.pending[Key{Topic: key}] = Position{Opaque: bytes.Clone(position)}
	if done != nil {
		c.waiting = append(c.waiting, done)
	}
	return nil
}

// Close saves the last updates, trying for as long as ctx allows but at most 5 s, and closes the store's session.
// A second call does nothing.
func (c *Checkpoints) Close(ctx context.Context) (err error) {
	c.close.Do(func() { err = c.finish(ctx) })
	return err
}

func (c *Checkpoints) finish(ctx context.Context) error {
	c.stop()
	c.saving.Wait()
	err := kafka.Persist(ctx, 5*time.Second, func(err error) bool { return errors.Is(err, host.ErrClosed) }, c.save)
	if errors.Is(err, host.ErrClosed) {
		err = c.ended()
		if c.host != nil {
			err = nil // the pipeline has been told already
		}
	}
	c.end(cmp.Or(err, ErrClosed))
	return errors.Join(err, c.session.Close(ctx))
}

func (c *Checkpoints) save(ctx context.Context) error {
	c.mu.Lock()
	positions, waiting, ended := c.pending, c.waiting, c.err != nil
	c.pending, c.waiting = map[Key]Position{}, nil
	c.mu.Unlock()
	if ended {
		return host.ErrClosed
	}
	if len(positions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, saveTimeout) // a client waits out an outage, which readiness would never show
	defer cancel()
	err := c.session.Save(ctx, positions)
	if err == nil {
		for _, done := range waiting {
			done(nil)
		}
		return nil
	}
	c.mu.Lock()
	maps.Copy(positions, c.pending)
	c.pending, c.waiting = positions, append(waiting, c.waiting...)
	ended = c.err != nil
	c.mu.Unlock()
	if ended || isFinal(err) {
		c.fail(err)
		return host.ErrClosed
	}
	return err
}

// fail ends the saving, and the pipeline with it, unless the saving has ended already.
func (c *Checkpoints) fail(err error) {
	if c.end(err) && c.host != nil {
		c.host.Fail(err)
	}
}

// end tells the updates that wait that they will not be saved, and reports whether this is the first reason.
func (c *Checkpoints) end(reason error) (first bool) {
	c.mu.Lock()
	first, c.err = c.err == nil, cmp.Or(c.err, reason)
	waiting, reason := c.waiting, c.err
	c.pending, c.waiting = map[Key]Position{}, nil
	c.mu.Unlock()
	for _, done := range waiting {
		done(reason)
	}
	return first
}
