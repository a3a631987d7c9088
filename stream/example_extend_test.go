package stream_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/weir/weir/stream"
)

// A printer is a sink that prints each line, and then acks it.
type printer struct{}

func (printer) Write(_ context.Context, m stream.Message[string]) error {
	if _, err := fmt.Println(m.Value); err != nil {
		return err
	}
	return m.Ack()
}

func (printer) Flush(context.Context) error { return nil }
func (printer) Close(context.Context) error { return nil }

func ExampleNewSink() {
	sink := stream.NewSink(stream.SinkSpec[string]{
		Name: "printer",
		Open: func(context.Context) (stream.Writer[string], error) { return printer{}, nil },
	})
	fmt.Println(stream.To(stream.FromSlice([]string{"hello"}), sink).Run(context.Background()))
	// Output:
	// hello
	// <nil>
}

// A joiner is an operator that joins words into sentences.
type joiner struct {
	out   stream.Output[string, string]
	words []string
	held  []stream.Message[string]
}

func (j *joiner) Write(ctx context.Context, m stream.Message[string]) error {
	j.words, j.held = append(j.words, m.Value), append(j.held, m)
	if strings.HasSuffix(m.Value, ".") {
		return j.Flush(ctx)
	}
	return nil
}

func (j *joiner) Flush(context.Context) error {
	// A refusal is no failure: nothing is held, or the words have gone to their next owner.
	_ = j.out.Forward(j.held, strings.Join(j.words, " "))
	j.words, j.held = nil, nil
	return nil
}

func (*joiner) Close(context.Context) error { return nil }

func ExampleTransform() {
	words := stream.FromSlice([]string{"Water", "falls.", "Fish", "climb."})
	sentences := stream.Transform(words, func(_ context.Context, out stream.Output[string, string]) (stream.Writer[string], error) {
		return &joiner{out: out}, nil
	})
	values, err := stream.Collect(context.Background(), sentences)
	fmt.Printf("%q %v\n", values, err)
	// Output: ["Water falls." "Fish climb."] <nil>
}
