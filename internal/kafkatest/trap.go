package kafkatest

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/chans"
)

// A Way is one direction of a [Proxy]'s traffic.
type Way int

// The ways.
const (
	Request Way = iota // the broker has not seen it
	Reply              // the broker has acted, and the client does not know
)

// Every, as a trap's count, makes it catch until it is released.
const Every = -1

// A Trap catches chosen requests or replies.
type Trap struct {
	proxy    *Proxy
	way      Way
	key      kmsg.Key
	count    int
	drops    bool
	caught   atomic.Int64
	released chan struct{}
	release  sync.Once
}

// Hold keeps back the next count requests or replies with the API key, and whatever follows on their connections, until
// the trap is released. A request then reaches the broker even if its client has given up on it.
func (p *Proxy) Hold(way Way, key kmsg.Key, count int) *Trap { return p.trap(way, key, count, false) }

// Drop loses the next count requests or replies with the API key, each with its connection.
func (p *Proxy) Drop(way Way, key kmsg.Key, count int) *Trap { return p.trap(way, key, count, true) }

func (p *Proxy) trap(way Way, key kmsg.Key, count int, drops bool) *Trap {
	t := &Trap{proxy: p, way: way, key: key, count: count, drops: drops, released: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, t)
	return t
}

// Caught returns how many the trap has caught.
func (t *Trap) Caught() int { return int(t.caught.Load()) }

// Await waits until the trap has caught n.
func (t *Trap) Await(n int) {
	t.proxy.t.Helper()
	Eventually(t.proxy.t, "the proxy has caught "+t.key.Name(), func() bool { return t.Caught() >= n })
}

// Release passes on what the trap holds, and ends it.
func (t *Trap) Release() { t.release.Do(func() { close(t.released) }) }

func (t *Trap) catches(way Way, key kmsg.Key) bool {
	return !chans.Closed(t.released) && t.way == way && t.key == key && t.Caught() != t.count
}

// pass waits as long as a frame must, and reports whether to send it on.
func (p *Proxy) pass(way Way, key kmsg.Key) bool {
	trap, delay := p.catch(way, key)
	if trap != nil && trap.drops {
		return false
	}
	if trap != nil {
		select {
		case <-trap.released:
		case <-p.closed:
			return false
		}
	}
	select {
	case <-time.After(delay):
		return true
	case <-p.closed:
		return false
	}
}

func (p *Proxy) catch(way Way, key kmsg.Key) (*Trap, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.traps {
		if t.catches(way, key) {
			t.caught.Add(1)
			return t, p.delay
		}
	}
	return nil, p.delay
}
