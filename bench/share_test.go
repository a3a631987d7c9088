package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// BenchmarkShare reads a share group with a handler that does nothing. "weir" sets nothing, so its time includes
// finding its pace from one record at a time.
func BenchmarkShare(b *testing.B) {
	in := fill(b, cluster(b), usual(3_000_000))
	compare(b, in.records, 0,
		in.sharing("franz-go", in.records, nil, in.bareShare(inTurn)),
		in.sharing("franz-go-strict-500", in.records, nil, in.bareShare(inTurn, kgo.ShareMaxRecordsStrict(), kgo.ShareMaxRecords(500))),
		in.sharing("weir-1x500", in.records, nil, in.weirShare(source.ShareConfig{Clients: 1, PollSize: 500}, serially)),
		in.sharing("weir-500", in.records, nil, in.weirShare(source.ShareConfig{PollSize: 500}, serially)),
		in.sharing("weir", in.records, nil, in.weirShare(source.ShareConfig{}, serially)),
	)
}

// BenchmarkShareStragglers makes calls of 10 ms, of which 1 in 1,000 takes a second. The bare client runs each poll
// concurrently and waits for all of it, and is timed over fewer records, as it is so much slower.
func BenchmarkShareStragglers(b *testing.B) {
	s := usual(300_000)
	s.partitions = 6
	in := fill(b, cluster(b), s)
	work := func(r *kgo.Record) {
		if (r.Offset+int64(r.Partition)*167)%1000 == 999 {
			time.Sleep(time.Second)
		} else {
			time.Sleep(10 * time.Millisecond)
		}
	}
	together := func(fetches kgo.Fetches, call func(*kgo.Record)) {
		var calls sync.WaitGroup
		fetches.EachRecord(func(r *kgo.Record) { calls.Go(func() { call(r) }) })
		calls.Wait()
	}
	concurrently := func(records stream.Stream[*kgo.Record], call func(*kgo.Record)) *stream.Pipeline {
		done := stream.MapUnordered(records, 500, func(_ context.Context, r *kgo.Record) (struct{}, error) { call(r); return struct{}{}, nil })
		return stream.To(done, stream.Discard[struct{}](), skipFailures)
	}
	compare(b, in.records, 0,
		in.sharing("franz-go", in.records/15, work, in.bareShare(together)),
		in.sharing("weir", in.records, work, in.weirShare(source.ShareConfig{}, concurrently)),
	)
}

func serially(records stream.Stream[*kgo.Record], call func(*kgo.Record)) *stream.Pipeline {
	return stream.ForEach(records, func(_ context.Context, r *kgo.Record) error { call(r); return nil }, skipFailures)
}

func inTurn(fetches kgo.Fetches, call func(*kgo.Record)) { fetches.EachRecord(call) }

var skipFailures = stream.OnFailure(stream.Ignore(nil))

// A shareReader calls call with each record of the group until ctx ends.
type shareReader func(ctx context.Context, group string, call func(*kgo.Record))

// sharing returns a contender that does the work for n records with a new group, none of them twice. Its meter is
// stretched to what the whole input would have cost.
func (in input) sharing(name string, n int, work func(*kgo.Record), read shareReader) contender {
	return contender{name, func(m *meter) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
		defer cancel()
		var began sync.Once
		var done, repeats atomic.Int64
		group := in.ShareGroup("share.auto.offset.reset=earliest", "share.isolation.level=read_committed")
		read(ctx, group, func(r *kgo.Record) {
			if began.Do(m.start); work != nil {
				work(r)
			}
			if r.DeliveryCount() != 1 {
				repeats.Add(1)
			}
			if done.Add(1) == int64(n) {
				m.stop()
				cancel()
			}
		})
		require.GreaterOrEqual(in.b, done.Load(), int64(n))
		require.Zero(in.b, repeats.Load())
		if n == in.records {
			in.AwaitNoShareLag(group, in.topic)
		}
		times := float64(in.records) / float64(n)
		m.to = reading{
			wall:   m.from.wall.Add(time.Duration(times * float64(m.to.wall.Sub(m.from.wall)))),
			cpu:    m.from.cpu + time.Duration(times*float64(m.to.cpu-m.from.cpu)),
			allocs: m.from.allocs + uint64(times*float64(m.to.allocs-m.from.allocs)),
		}
	}}
}

func (in input) bareShare(handle func(kgo.Fetches, func(*kgo.Record)), opts ...kgo.Opt) shareReader {
	return func(ctx context.Context, group string, call func(*kgo.Record)) {
		client, err := kgo.NewClient(append(in.seeds(opts...), kgo.ShareGroup(group), kgo.ConsumeTopics(in.topic))...)
		require.NoError(in.b, err)
		defer client.Close()
		for ctx.Err() == nil {
			handle(client.PollFetches(ctx), call)
		}
		client.MarkAcks(kgo.AckAccept)
	}
}

func (in input) weirShare(config source.ShareConfig, build func(stream.Stream[*kgo.Record], func(*kgo.Record)) *stream.Pipeline) shareReader {
	return func(ctx context.Context, group string, call func(*kgo.Record)) {
		config.Conn, config.Group, config.Topics = in.seeds(), group, []string{in.topic}
		require.NoError(in.b, build(source.Share(config), call).Run(ctx))
	}
}
