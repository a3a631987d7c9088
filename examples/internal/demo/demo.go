// Package demo is the scaffolding of the examples: a cluster, topics on it, and orders to put in them.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/stream/streamtest"
)

const partitions = 3

// A Kafka is the cluster that one run of an example uses.
type Kafka struct {
	Conn []kgo.Opt
	// Group is the run's own consumer group.
	Group string

	names, reserved []string
	admin           *kadm.Client
}

// Topic returns the name that one of the topics given to [Main] has in this run.
func (k *Kafka) Topic(name string) string { return k.Group + "." + name }

// Reserve returns the name for a topic that the example creates, and that is to be deleted with the others.
func (k *Kafka) Reserve(name string) string {
	k.reserved = append(k.reserved, k.Topic(name))
	return k.Topic(name)
}

// Main calls run with a context that ends on SIGTERM or an interrupt, and a cluster with new topics, which it deletes
// afterwards. It exits with 1 on an error.
func Main(run func(context.Context, *Kafka) error, topics ...string) {
	brokers := flag.String("brokers", "", "Kafka's `addresses`, separated by commas; without it, a broker is started in the process")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	}
	if err := with(*brokers, topics, run); err != nil {
		log.Fatal(err)
	}
}

func with(brokers string, topics []string, run func(context.Context, *Kafka) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	k := &Kafka{Conn: []kgo.Opt{kgo.SeedBrokers(strings.Split(brokers, ",")...)}, Group: "weir-example-" + strings.ToLower(rand.Text()[:8])}
	if brokers == "" {
		broker, err := streamtest.NewBroker(partitions)
		if err != nil {
			return err
		}
		defer broker.Close()
		k.Conn = broker.Conn()
	}
	admin, err := kadm.NewOptClient(append(k.Conn, kgo.MetadataMinAge(50*time.Millisecond))...)
	if err != nil {
		return err
	}
	defer admin.Close()
	k.admin = admin
	defer k.deleteTopics()
	if err := k.createTopics(ctx, topics); err != nil {
		return fmt.Errorf("creating topics: %w", err)
	}
	return run(ctx, k)
}

func (k *Kafka) createTopics(ctx context.Context, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, topic := range topics {
		if _, err := k.admin.CreateTopic(ctx, partitions, -1, nil, k.Topic(topic)); err != nil {
			return err
		}
		k.names = append(k.names, k.Topic(topic))
	}
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) { // a cluster takes a moment to elect leaders
		if ends, err := k.admin.ListEndOffsets(ctx, k.names...); err == nil && ends.Error() == nil {
			return nil
		}
	}
	return ctx.Err()
}

func (k *Kafka) deleteTopics() {
	if len(k.names) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := k.admin.DeleteTopics(ctx, append(k.reserved, k.names...)...); err != nil {
		log.Printf("deleting the topics %q: %v", k.names, err)
	}
}

// Report prints, as the cluster has it, how many records each topic holds and how many the group has committed.
func (k *Kafka) Report(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	ends, err := k.admin.ListEndOffsets(ctx, k.names...)
	if err == nil {
		err = ends.Error()
	}
	if err != nil {
		return fmt.Errorf("listing offsets: %w", err)
	}
	commits, err := k.admin.FetchOffsets(ctx, k.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) { // stopped before it joined
		return fmt.Errorf("fetching commits: %w", err)
	}
	for _, topic := range k.names {
		var records, committed int64
		for partition, end := range ends[topic] {
			records += end.Offset
			committed += max(commits[topic][partition].At, 0)
		}
		line := fmt.Sprintf("%s: %d records", strings.TrimPrefix(topic, k.Topic("")), records)
		if len(commits[topic]) > 0 {
			line += fmt.Sprintf(", %d committed", committed)
		}
		fmt.Println(line)
	}
	return nil
}
