package kafkatest

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestProxyRefusesUntilHealed(t *testing.T) {
	t.Parallel()
	c := New(t)
	p := c.Proxy()
	client := c.NewClient(p.Dialer())
	require.NoError(t, client.Ping(c.Context()))
	heal := p.Refuse()
	require.Error(t, client.Ping(c.Context()))
	require.ErrorIs(t, c.NewClient(p.Dialer()).Ping(c.Context()), syscall.ECONNREFUSED)
	heal()
	p.Delay(50 * time.Millisecond)
	began := time.Now()
	require.NoError(t, client.Ping(c.Context()))
	require.GreaterOrEqual(t, time.Since(began), 100*time.Millisecond)
}

func TestHeldRequestArrivesAfterItsClientHasGone(t *testing.T) {
	t.Parallel()
	c := New(t)
	p, topic := c.Proxy(), c.Topic(1)
	trap := p.Hold(Request, kmsg.Produce, 1)
	client := c.NewClient(p.Dialer())
	client.Produce(context.Background(), &kgo.Record{Topic: topic}, nil)
	trap.Await(1)
	client.Close()
	require.Zero(t, c.Ends(topic)[0])
	trap.Release()
	Eventually(t, "the record is written", func() bool { return c.Ends(topic)[0] == 1 })
}

func TestBrokerActsOnlyOnRequestsThatAreNotDropped(t *testing.T) {
	t.Parallel()
	for way, written := range map[Way]int64{Request: 1, Reply: 3} {
		c := New(t)
		p, topic := c.Proxy(), c.Topic(1)
		trap := p.Drop(way, kmsg.Produce, 2)
		client := c.NewClient(p.Dialer(), kgo.DisableIdempotentWrite())
		require.NoError(t, client.ProduceSync(c.Context(), &kgo.Record{Topic: topic}).FirstErr())
		require.Equal(t, 2, trap.Caught())
		require.Equal(t, written, c.Ends(topic)[0])
	}
}
