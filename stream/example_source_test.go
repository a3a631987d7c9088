package stream_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/stream"
)

func ExampleFromSlice() {
	fmt.Println(stream.Collect(context.Background(), stream.FromSlice([]int{1, 2, 3})))
	// Output: [1 2 3] <nil>
}

func ExampleFromChan() {
	words := make(chan string, 2)
	words <- "mill"
	words <- "race"
	close(words)
	fmt.Println(stream.Collect(context.Background(), stream.FromChan(words)))
	// Output: [mill race] <nil>
}

func ExampleFromSeq() {
	words := stream.FromSeq(strings.FieldsSeq("over the weir"))
	fmt.Println(stream.Collect(context.Background(), words))
	// Output: [over the weir] <nil>
}

func ExampleTick() {
	ticks, err := stream.Collect(context.Background(), stream.Take(stream.Tick(time.Millisecond), 3))
	fmt.Println(len(ticks), err)
	// Output: 3 <nil>
}

// A source of your own hears what became of each record through its handle.
func ExampleFrom() {
	read := stream.ReadFunc[string](func(_ context.Context, out *stream.Emitter[string]) error {
		for i, job := range []string{"resize", "upload"} {
			out.Emit(job, out.Epoch().Handle(ack.Origin{Topic: "jobs", Offset: int64(i)}, func(outcome error) {
				fmt.Println(job, "acked:", outcome == nil)
			}))
		}
		return nil
	})
	jobs := stream.From(stream.SourceSpec[string]{
		Traits: stream.Traits{Finite: true, Redelivers: true},
		Open:   func(context.Context) (stream.Reader[string], error) { return read, nil },
	})
	fmt.Println(stream.To(jobs, stream.Discard[string]()).Run(context.Background()))
	// Output:
	// resize acked: true
	// upload acked: true
	// <nil>
}

func ExampleMerge() {
	both := stream.Merge(stream.FromSlice([]int{1, 3}), stream.FromSlice([]int{2, 4}))
	values, err := stream.Collect(context.Background(), both)
	slices.Sort(values) // the streams interleave in any order
	fmt.Println(values, err)
	// Output: [1 2 3 4] <nil>
}
