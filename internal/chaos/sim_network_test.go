//go:build synctests

package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// simLinger is how long a broker takes to notice that a client has gone. kfake never expires a member whose connection
// closed while it was waiting to join, whereas Kafka does.
const simLinger = 3 * time.Minute

// A simLink is one member's way to the brokers. Like TCP it buffers, so what a client has sent can still arrive after
// the client has given up on it.
type simLink struct {
	network *kfake.VirtualNetwork

	mu      sync.Mutex
	wires   map[*simWire]bool
	latency time.Duration
	stalled time.Time // nothing arrives before it
	refused time.Time // no connection is made before it
}

// A simWire is one connection.
type simWire struct {
	client, broker net.Conn
	deaf           atomic.Bool // requests arrive, and their answers do not
	reset          atomic.Bool // nothing arrives
}

func newSimLink(network *kfake.VirtualNetwork) *simLink {
	return &simLink{network: network, wires: map[*simWire]bool{}, latency: time.Millisecond}
}

func (l *simLink) dial(ctx context.Context, network, address string) (net.Conn, error) {
	time.Sleep(time.Millisecond) // or a client that dials in a loop would stop the clock
	broker, err := l.network.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	w := &simWire{client: far, broker: broker}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().Before(l.refused) {
		broker.Close()
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	l.wires[w] = true
	go l.carry(w, w.client, w.broker)
	go l.carry(w, w.broker, w.client)
	return simConn{near}, nil
}

// A simConn fails a write as a socket does. A pipe's error is one that the client would not know to retry.
type simConn struct{ net.Conn }

func (c simConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	return n, asSocketError(err)
}

func (c simConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	return n, asSocketError(err)
}

func asSocketError(err error) error {
	if errors.Is(err, io.ErrClosedPipe) {
		return &net.OpError{Op: "write", Net: "tcp", Err: os.NewSyscallError("write", syscall.EPIPE)}
	}
	return err
}

func (l *simLink) carry(w *simWire, from, to net.Conn) {
	type packet struct {
		data []byte
		sent time.Time
	}
	packets := make(chan packet, 64)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buffer[:n]), time.Now()}
		}
	}()
	for p := range packets {
		for wait := l.wait(p.sent); wait > 0; wait = l.wait(p.sent) {
			time.Sleep(wait)
		}
		if !w.reset.Load() && (to == w.broker || !w.deaf.Load()) {
			_, _ = to.Write(p.data) // the reader finds a connection that has closed
		}
	}
	if to == w.broker {
		time.Sleep(simLinger)
	}
	to.Close()
	l.change(func() { delete(l.wires, w) })
}

func (l *simLink) wait(sent time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(time.Until(sent.Add(l.latency)), time.Until(l.stalled))
}

func (l *simLink) change(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
}

// cut resets every connection, with all that is on its way, and refuses new ones for a while.
func (l *simLink) cut(refuse time.Duration) {
	l.change(func() {
		l.refused = time.Now().Add(refuse)
		for w := range l.wires {
			w.reset.Store(true)
			w.client.Close()
		}
	})
}

// deafen leaves every request on today's connections unanswered.
func (l *simLink) deafen() {
	l.change(func() {
		for w := range l.wires {
			w.deaf.Store(true)
		}
	})
}
