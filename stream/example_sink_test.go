package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/stream"
)

// show returns a sink that prints each value after a label.
func show[T any](label string) stream.Sink[T] {
	return stream.Each(func(_ context.Context, v T) error {
		_, err := fmt.Println(label, v)
		return err
	})
}

func ExampleForEach() {
	p := stream.ForEach(stream.FromSlice([]int{1, 2}), func(_ context.Context, n int) error {
		fmt.Println("stored", n)
		return nil
	})
	fmt.Println(p.Run(context.Background()))
	// Output:
	// stored 1
	// stored 2
	// <nil>
}

func ExampleEachByKey() {
	type deposit struct{ account, amount int }
	deposits := stream.FromSlice([]deposit{{0, 5}, {1, 7}, {0, 3}})
	var balances [2]int // needs no lock: calls for one account never overlap
	credit := stream.EachByKey(8, func(d deposit) int { return d.account }, func(_ context.Context, d deposit) error {
		balances[d.account] += d.amount
		return nil
	})
	err := stream.To(deposits, credit).Run(context.Background())
	fmt.Println(balances, err)
	// Output: [8 7] <nil>
}

func ExampleValues() {
	for word, err := range stream.Values(context.Background(), stream.FromSlice([]string{"mill", "race"})) {
		fmt.Println(word, err)
	}
	// Output:
	// mill <nil>
	// race <nil>
}

func ExampleManual() {
	sink := stream.Manual(func(m stream.Message[string]) {
		fmt.Println(m.Value, m.Ack())
		fmt.Println(m.Value, m.Ack())
	})
	fmt.Println(stream.To(stream.FromSlice([]string{"order"}), sink).Run(context.Background()))
	// Output:
	// order <nil>
	// order ack: already settled
	// <nil>
}

func ExampleToChan() {
	messages, result := make(chan stream.Message[int]), make(chan error)
	p := stream.To(stream.FromSlice([]int{1, 2}), stream.ToChan(messages))
	go func() { result <- p.Run(context.Background()) }()
	for m := range messages {
		fmt.Println(m.Value, m.Ack())
	}
	fmt.Println(<-result)
	// Output:
	// 1 <nil>
	// 2 <nil>
	// <nil>
}

func ExampleBroadcast() {
	both := stream.Broadcast(show[int]("store"), show[int]("index"))
	fmt.Println(stream.To(stream.FromSlice([]int{1, 2}), both).Run(context.Background()))
	// Output:
	// store 1
	// index 1
	// store 2
	// index 2
	// <nil>
}

func ExampleRoute() {
	bySize := stream.Route(func(n int) bool { return n > 100 }, show[int]("review"), show[int]("pay"))
	fmt.Println(stream.To(stream.FromSlice([]int{20, 500}), bySize).Run(context.Background()))
	// Output:
	// pay 20
	// review 500
	// <nil>
}

func ExampleThrough() {
	inPairs := stream.Through(func(s stream.Stream[int]) stream.Stream[[]int] {
		return stream.Batch(s, 2, time.Minute)
	}, show[[]int]("insert"))
	fmt.Println(stream.To(stream.FromSlice([]int{1, 2, 3}), inPairs).Run(context.Background()))
	// Output:
	// insert [1 2]
	// insert [3]
	// <nil>
}

func ExampleBisect() {
	insert := stream.Bisect(4, time.Minute, func(_ context.Context, rows []int) error {
		if slices.Contains(rows, -3) {
			return stream.Permanent(errors.New("negative amount"))
		}
		fmt.Println("inserted", rows)
		return nil
	})
	p := stream.To(stream.FromSlice([]int{1, 2, -3, 4}), insert, stream.OnFailure(stream.Ignore(nil)))
	fmt.Println(p.Run(context.Background()))
	// Output:
	// inserted [1 2]
	// inserted [4]
	// <nil>
}

func ExampleRetry() {
	p := stream.ForEach(stream.FromSlice([]string{"order"}), func(context.Context, string) error {
		return errors.New("service unavailable")
	}, stream.Retry(stream.Backoff{Attempts: 3, Min: time.Millisecond}))
	fmt.Println(p.Run(context.Background()))
	// Output: stream: stage "each" failed after 3 attempts: service unavailable
}

func ExampleOnFailure() {
	numbers := stream.Map(stream.FromSlice([]string{"1", "two", "3"}), func(_ context.Context, s string) (int, error) {
		n, err := strconv.Atoi(s)
		return n, stream.Permanent(err)
	}, stream.Name("parse"))
	skip := stream.Ignore(func(f *stream.Failure) { fmt.Println("skipped at", f.Stage) })
	fmt.Println(stream.Collect(context.Background(), numbers, stream.OnFailure(skip)))
	// Output:
	// skipped at parse
	// [1 3] <nil>
}
