package streamtest_test

import (
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/streamtest"
)

func parse(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

func ExampleSource() {
	in := streamtest.NewSource("1", "two", "3")
	var out streamtest.Collector[int]
	err := stream.To(stream.Map(in.Stream(), parse), out.Sink()).Run(context.Background())

	fmt.Println(out.Values(), in.Outcomes())
	fmt.Println(err)
	// Output:
	// [1] [acked nacked unfinished]
	// stream: stage "map" failed on topic "streamtest" partition 0 offset 1: strconv.Atoi: parsing "two": invalid syntax
}

func ExampleSource_records() {
	in := streamtest.NewSource(
		&kgo.Record{Key: []byte("a"), Value: []byte("12")},
		&kgo.Record{Key: []byte("b"), Value: []byte("{")},
	)
	var failures streamtest.Collector[*stream.Failure]
	numbers := source.Decode(in.Stream(), codec.JSON[int]())
	err := stream.ForEach(numbers, func(ctx context.Context, n int) error {
		fmt.Printf("%s=%d\n", source.Record(ctx).Key, n)
		return nil
	}, stream.OnFailure(failures.Sink())).Run(context.Background())

	fmt.Println(in.Outcomes(), failures.Values()[0].Stage, err)
	// Output:
	// a=12
	// [acked acked] decode <nil>
}

func ExampleNewBroker() {
	broker, err := streamtest.NewBroker(1, "words")
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	ctx := context.Background()
	topic := sink.Topic("words", codec.String(), nil, sink.Conn(broker.Conn()...))
	if err := stream.To(stream.FromSlice([]string{"one", "two"}), topic).Run(ctx); err != nil {
		log.Fatal(err)
	}
	records := source.Kafka(source.Config{Conn: broker.Conn(), Group: "test", Topics: []string{"words"}, UntilEnd: true})
	fmt.Println(stream.Collect(ctx, source.Decode(records, codec.String())))
	// Output: [one two] <nil>
}
