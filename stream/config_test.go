package stream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

// A refusal is an invalid pipeline, and what its error must say.
type refusal struct {
	says string
	p    *stream.Pipeline
}

func discard[T any](s stream.Stream[T]) *stream.Pipeline { return stream.To(s, stream.Discard[T]()) }

func badOptions(s ints) []refusal {
	onStage := func(opt stream.Option) *stream.Pipeline { return discard(stream.Map(s, same[int], opt)) }
	onPipeline := func(opt stream.Option) *stream.Pipeline { return stream.ForEach(s, accept[int], opt) }
	return []refusal{
		{`stage "map": Timeout is 0s; it must be above 0`, onStage(stream.Timeout(0))},
		{`stage "each": Timeout is -1s`, onPipeline(stream.Timeout(-time.Second))},
		{"Attempts must be at least 1", onStage(stream.Retry(stream.Backoff{}))},
		{"Min:-1s", onStage(stream.Retry(stream.Backoff{Attempts: 2, Min: -time.Second}))},
		{"Min:2s Max:1s", onStage(stream.Retry(stream.Backoff{Attempts: 2, Min: 2 * time.Second, Max: time.Second}))},
		{"the Limiter is nil", onStage(stream.RateLimit(nil))},
		{"Name is empty", onStage(stream.Name(""))},
		{"Name is empty", onPipeline(stream.Name(""))},
		{"MaxAge is -1s", onPipeline(stream.MaxAge(-time.Second))},
		{"OutageAfter is -1", onPipeline(stream.OutageAfter(-1))},
		{"Drain is -1s", onPipeline(stream.Drain(-time.Second))},
		{"Budget is 0 records", onPipeline(stream.Budget(0, 1))},
		{"and 0 bytes", onPipeline(stream.Budget(1, 0))},
		{"Logger is nil", onPipeline(stream.Logger(nil))},
		{"is for a whole pipeline", onStage(stream.Drain(time.Second))},
		{"an option is the zero value", onStage(stream.Option{})},
		{"an option is the zero value", onPipeline(stream.Option{})},
		{"a Sink is the zero value", onPipeline(stream.OnFailure(stream.Sink[*stream.Failure]{}))},
		{"a policy of its own", onPipeline(stream.OnFailure(stream.Each(accept[*stream.Failure], stream.OnFailure(stream.Ignore(nil)))))},
		{"a failure policy cannot end early", onPipeline(stream.OnFailure(stream.Through(
			func(s stream.Stream[*stream.Failure]) stream.Stream[*stream.Failure] { return stream.Take(s, 1) }, stream.Ignore(nil))))},
		{"give it to the stage", stream.To(stream.Map(s, same[int]), stream.Discard[int](), stream.Retry(stream.Backoff{Attempts: 3}))},
		{`stage "batch": it makes no call`, discard(stream.Batch(s, 1, time.Second, stream.RateLimit(unlimited)))},
		{`stage "filter": it makes no call`, discard(stream.Filter(s, func(int) bool { return true }, stream.Timeout(time.Second)))},
	}
}

func badArguments(s ints) []refusal {
	return []refusal{
		{"workers is 0; it must be from 1", discard(stream.MapOrdered(s, 0, same[int]))},
		{"workers is 100001", discard(stream.MapUnordered(s, 100_001, same[int]))},
		{"workers is -1", stream.To(s, stream.EachByKey(-1, self, accept[int]))},
		{"the size is 0", discard(stream.Batch(s, 0, time.Second))},
		{"the maximum wait 0s", discard(stream.Batch(s, 1, 0))},
		{"the maximum wait 0s", stream.To(s, stream.Bisect(1, 0, accept[[]int]))},
		{"the size of Buffer is 0", discard(stream.Buffer(s, 0))},
		{`stage "take": n is -1`, discard(stream.Take(s, -1))},
		{`stage "skip": n is -1`, discard(stream.Skip(s, -1))},
		{"remember is 0", discard(stream.Distinct(s, 0, self))},
		{`stage "debounce": the duration is 0s`, discard(stream.Debounce(s, 0))},
		{`stage "sample": the duration is 0s`, discard(stream.Sample(s, 0))},
		{"the Limiter is nil", discard(stream.Throttle(s, nil))},
		{"the stream never completes", discard(stream.Reduce(s, sum))},
		{"the interval of Tick is 0s", discard(stream.Tick(0))},
		{"FromChan is nil", discard(stream.FromChan[int](nil))},
		{"FromSeq is nil", discard(stream.FromSeq[int](nil))},
		{"the channel is nil", stream.To(s, stream.ToChan[int](nil))},
		{"it has no sinks", stream.To(s, stream.Broadcast[int]())},
		{"a Stream is the zero value", discard(stream.Batch(ints{}, 1, time.Second))},
		{"a Sink is the zero value", stream.To(s, stream.Sink[int]{})},
		{"once, not 0 times", stream.To(s, stream.Through[int](nil, stream.Discard[int]()))},
		{"once, not 2 times", stream.To(s, alone(func(s ints) ints { return stream.Merge(s, s) }))},
		{`stage "mine": boom`, discard(stream.From(stream.SourceSpec[int]{
			Name: "mine", Prepare: func(context.Context) (func(context.Context) (stream.Reader[int], error), error) { return nil, errBoom },
		}))},
		{`stage "sink": panic`, stream.To(s, stream.NewSink(stream.SinkSpec[int]{
			Prepare: func(context.Context, stream.Traits) (func(context.Context) (stream.Writer[int], error), error) {
				panic(errBoom)
			},
		}))},
	}
}

func nilFunctions(s ints) (all []refusal) {
	for _, p := range []*stream.Pipeline{
		discard(stream.Map[int, int](s, nil)), discard(stream.Tap(s, nil)), discard(stream.Filter(s, nil)),
		discard(stream.FlatMap[int, int](s, nil)), discard(stream.MapOrdered[int, int](s, 1, nil)),
		discard(stream.MapUnordered[int, int](s, 1, nil)), discard(stream.MapByKey[int, int, int](s, 1, nil, same[int])),
		discard(stream.MapByKey[int, int](s, 1, self, nil)), discard(stream.BatchByKey[int, int](s, 1, 1, nil)),
		discard(stream.BatchByBytes(s, 1, 1, nil)), discard(stream.TakeWhile(s, nil)), discard(stream.Scan[int, int](s, nil)),
		discard(stream.Reduce[int, int](s, nil)), discard(stream.Distinct[int, int](s, 1, nil)),
		discard(stream.Transform[int, int](s, nil)), discard(stream.From(stream.SourceSpec[int]{})),
		stream.ForEach(s, nil), stream.To(s, stream.EachByKey(1, self, nil)), stream.To(s, stream.Bisect[int](1, 1, nil)),
		stream.To(s, stream.Manual[int](nil)), stream.To(s, stream.NewSink(stream.SinkSpec[int]{})),
		stream.To(s, stream.Route(nil, stream.Discard[int](), stream.Discard[int]())),
	} {
		all = append(all, refusal{"a function is nil", p})
	}
	return all
}

func TestInvalidPipelineIsRefusedBeforeAnythingOpens(t *testing.T) {
	t.Parallel()
	s := stream.From(stream.SourceSpec[int]{Open: func(context.Context) (stream.Reader[int], error) {
		t.Error("the source was opened")
		return nil, errBoom
	}})
	for _, refusals := range [][]refusal{badOptions(s), badArguments(s), nilFunctions(s)} {
		for _, r := range refusals {
			t.Run(r.says, func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					err := r.p.Run(t.Context())
					require.ErrorIs(t, err, stream.ErrConfig)
					require.ErrorContains(t, err, r.says)
				})
			})
		}
	}
}

func TestEveryFaultOfAConfigurationIsReportedAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		_, err := stream.Collect(t.Context(), stream.MapOrdered(stream.Tick(time.Second), 0, same[time.Time]), stream.Drain(-1))
		for _, text := range []string{"workers is 0", "Drain is -1ns", "Collect needs a stream that completes"} {
			require.ErrorContains(t, err, text)
		}
	})
}
