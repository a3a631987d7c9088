// Tailer follows a file and sends its lines to a topic, with a source of its own that keeps its place in a resume store.
// It is stopped and started again here while the file grows, and sends each line once.
//
//	go run ./examples/tailer [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/stream"
)

func main() { demo.Main(run, "lines") }

func run(ctx context.Context, kafka *demo.Kafka) error {
	file, err := os.CreateTemp("", "weir-tailer-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is a temporary file
	defer file.Close()           //nolint:errcheck // each write is checked
	lines := tail(file.Name(), resume.Topic(kafka.Reserve("positions"), kafka.Conn...))

	for _, step := range []struct{ text, last string }{{"one\ntwo\nthr", "two"}, {"ee\nfour\n", "four"}} {
		if _, err := file.WriteString(step.text); err != nil {
			return err
		}
		if err := send(ctx, kafka, lines, step.last); err != nil {
			return err
		}
		fmt.Println("stopped")
	}
	return kafka.Report(ctx)
}

// send copies lines to the topic, and stops after the last as it would on SIGTERM.
func send(ctx context.Context, kafka *demo.Kafka, lines stream.Stream[string], last string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	records := stream.Map(lines, func(_ context.Context, line string) (*kgo.Record, error) {
		if fmt.Println("sending", line); line == last {
			stop()
		}
		return kgo.StringRecord(line), nil
	})
	return stream.To(records, sink.Records(kafka.Topic("lines"), sink.Conn(kafka.Conn...))).Run(ctx)
}
