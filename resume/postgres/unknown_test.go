//go:build unix

package postgres_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

// A fate is what becomes of a commit that gets no answer.
type fate string

const (
	tookEffect fate = "it took effect"
	lost       fate = "it never arrived"
	lingering  fate = "its transaction is still open"
)

// proxy makes the scene's pool go through a loopback proxy. The next commit meets the fate that is stored.
func (s *scene) proxy() *atomic.Pointer[fate] {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	var next atomic.Pointer[fate]
	var running sync.WaitGroup
	s.t.Cleanup(func() { listener.Close(); s.db.Crash(); running.Wait() })
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { relay(client, s.db.Addr, &next) })
		}
	})
	s.pool = s.db.Connect(listener.Addr().String())
	return &next
}

func relay(client net.Conn, addr string, next *atomic.Pointer[fate]) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	var mute atomic.Bool
	silent := make(chan struct{})
	go func() { // until the server hangs up, or answers the commit
		defer close(silent)
		defer client.Close()
		pump(server, client, func([]byte) bool { return !mute.Load() })
	}()
	var met *fate
	pump(client, server, func(message []byte) bool {
		if met == nil && bytes.HasSuffix(message, []byte("commit\x00")) {
			met = next.Swap(nil)
		}
		mute.Store(met != nil)
		return met == nil || *met == tookEffect
	})
	if client.Close(); met == nil || *met != lingering {
		server.Close()
	}
	<-silent
}

func pump(from, to net.Conn, pass func([]byte) bool) {
	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func TestACommitWithNoAnswerIsLookedUp(t *testing.T) {
	t.Parallel()
	for f, want := range map[fate]int{tookEffect: 1, lost: 2, lingering: 2} {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 10)
			s.CommitInterval = kafkatest.Patience // so that there is one transaction, at the end
			next, calls := s.proxy(), 0
			require.NoError(t, s.run(func(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
				if calls++; calls == 1 {
					next.Store(&f)
				}
				return count(ctx, tx, records)
			}))
			s.requireExact()
			require.Nil(t, next.Load())
			require.Equal(t, want, calls)
		})
	}
}
