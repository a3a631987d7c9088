package kafkatest

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Proxy stands on loopback between some clients and a cluster's plaintext ports, and breaks their traffic on demand.
// Other clients, such as the cluster's own, do not notice.
type Proxy struct {
	t       testing.TB
	cluster *Cluster
	closed  chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex
	listeners map[string]net.Listener // by the broker's address
	conns     map[net.Conn]bool
	refusals  int
	delay     time.Duration
	traps     []*Trap
}

// Proxy returns a new proxy, which is closed with the test. Make it before the pipelines that use it.
func (c *Cluster) Proxy() *Proxy {
	p := &Proxy{t: c.t, cluster: c, closed: make(chan struct{}), listeners: map[string]net.Listener{}, conns: map[net.Conn]bool{}}
	c.t.Cleanup(func() {
		p.Refuse()
		close(p.closed)
		for _, listener := range p.listeners {
			listener.Close()
		}
		p.running.Wait()
	})
	return p
}

// Conn is like [Cluster.Conn], for a client that goes through the proxy.
func (p *Proxy) Conn(extra ...kgo.Opt) []kgo.Opt { return append(p.cluster.Conn(extra...), p.Dialer()) }

// Dialer returns the option that sends a client through the proxy.
func (p *Proxy) Dialer() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, broker string) (net.Conn, error) {
		p.mu.Lock()
		refusing := p.refusals > 0
		p.mu.Unlock()
		if refusing {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("%s: %w", broker, syscall.ECONNREFUSED)}
		}
		listener, err := p.listenerFor(broker)
		if err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	})
}

// Via returns the value of the relay's -via flag that sends it through the proxy.
func (p *Proxy) Via() string {
	var routes []string
	for _, broker := range p.cluster.Addrs {
		listener, err := p.listenerFor(broker)
		require.NoError(p.t, err)
		routes = append(routes, broker+"="+listener.Addr().String())
	}
	return strings.Join(routes, ",")
}

// Cut closes every open connection. Clients may connect again.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		conn.Close()
	}
}

// Refuse cuts, and answers as a closed port would until heal is called.
func (p *Proxy) Refuse() (heal func()) {
	add := func(n int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.refusals += n
	}
	add(1)
	p.Cut()
	return sync.OnceFunc(func() { add(-1) })
}

// Delay makes each request and each reply wait for d from now on.
func (p *Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

func (p *Proxy) listenerFor(broker string) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listeners[broker] == nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		p.listeners[broker] = listener
		p.running.Go(func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				p.running.Go(func() { p.serve(client, broker) })
			}
		})
	}
	return p.listeners[broker], nil
}

// admit registers a connection for Cut, unless the proxy is refusing.
func (p *Proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = true
	return p.refusals == 0
}

func (p *Proxy) dismiss(conn net.Conn) {
	conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}

func (p *Proxy) serve(client net.Conn, address string) {
	defer p.dismiss(client)
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer p.dismiss(broker)
	if !p.admit(client) || !p.admit(broker) {
		return
	}
	var keys sync.Map // of the requests under way, by correlation id
	p.running.Go(func() {
		p.pump(client, broker, Request, func(frame []byte) kmsg.Key {
			key := kmsg.Key(binary.BigEndian.Uint16(frame[4:]))
			keys.Store(binary.BigEndian.Uint32(frame[8:]), key)
			return key
		})
		// Only half, so that the broker still acts on a request that was held until after its client had gone.
		_ = broker.(*net.TCPConn).CloseWrite()
	})
	p.pump(broker, client, Reply, func(frame []byte) kmsg.Key {
		stored, _ := keys.LoadAndDelete(binary.BigEndian.Uint32(frame[4:]))
		key, _ := stored.(kmsg.Key)
		return key
	})
}

// pump copies frames until a connection ends or a frame is dropped.
func (p *Proxy) pump(from, to net.Conn, way Way, keyOf func(frame []byte) kmsg.Key) {
	for frame := readFrame(from); frame != nil && p.pass(way, keyOf(frame)); frame = readFrame(from) {
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}

// readFrame returns a request or a reply with its length in front, or nil.
func readFrame(from net.Conn) []byte {
	var head [4]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return nil
	}
	size := int(binary.BigEndian.Uint32(head[:]))
	if size < 4 || size > 1<<28 {
		return nil
	}
	frame := make([]byte, 4+size, 12+size)
	copy(frame, head[:])
	if _, err := io.ReadFull(from, frame[4:]); err != nil {
		return nil
	}
	return frame
}
