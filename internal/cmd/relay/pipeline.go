package main

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/resume"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func (f *flags) pipeline() *stream.Pipeline {
	records := f.source()
	if f.dropKey != "" {
		records = stream.Filter(records, func(r *kgo.Record) bool { return !hasKey(r, f.dropKey) })
	}
	if f.workers > 1 {
		records = stream.MapByKey(records, f.workers, source.Key, f.call, stream.Name("work"))
	} else {
		records = stream.Map(records, f.call, stream.Name("work"))
	}
	if f.copies > 0 {
		records = stream.FlatMap(records, f.copy, stream.Name("copy"))
	}
	if f.batch > 0 {
		records = stream.Flatten(stream.Batch(records, f.batch, time.Minute))
	}
	options := f.options
	switch f.onFailure {
	case "skip":
		options = append(options, stream.OnFailure(stream.Ignore(nil)))
	case "dead-letter":
		options = append(options, stream.OnFailure(sink.DeadLetter(f.from+".dlq")))
	}
	return stream.To(records, f.sink(), options...)
}

func (f *flags) source() stream.Stream[*kgo.Record] {
	conn := []kgo.Opt{kgo.SeedBrokers(strings.Split(f.brokers, ",")...)}
	if f.via != "" {
		conn = append(conn, kgo.Dialer(f.dial))
	}
	if f.mode == "share" {
		return source.Share(source.ShareConfig{Conn: conn, Group: f.group, Topics: []string{f.from}})
	}
	if f.sessionTimeout > 0 {
		conn = append(conn, kgo.SessionTimeout(f.sessionTimeout), kgo.HeartbeatInterval(min(f.sessionTimeout/4, 3*time.Second)))
	}
	if f.protocol == "consumer" {
		conn = append(conn, kgo.ServerSideBalancer())
	}
	config := source.Config{
		Conn: conn, Group: f.group, Topics: []string{f.from},
		UntilEnd: f.untilEnd, CommitInterval: f.commitInterval, ContinueAfterLostData: f.onLostData == "continue",
	}
	if f.mode == "resume" {
		config.Group, config.Name, config.Store = "", f.group, resume.Topic(f.from+".resume")
	}
	return source.Kafka(config)
}

func (f *flags) sink() stream.Sink[*kgo.Record] {
	to := stream.Discard[*kgo.Record]()
	if f.to != "" {
		to = sink.Records(f.to)
	}
	if f.mode == "exactly-once" {
		return sink.ExactlyOnce(f.id, to)
	}
	return to
}

func (f *flags) dial(ctx context.Context, network, broker string) (net.Conn, error) {
	for route := range strings.SplitSeq(f.via, ",") {
		if proxy, ok := strings.CutPrefix(route, broker+"="); ok {
			return new(net.Dialer).DialContext(ctx, network, proxy)
		}
	}
	return nil, errors.New("-via has no proxy for " + broker)
}

func hasKey(r *kgo.Record, key string) bool { return key != "" && string(r.Key) == key }

func (f *flags) call(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
	if hasKey(r, f.hangKey) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if f.work > 0 {
		select {
		case <-time.After(f.work):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if hasKey(r, f.failKey) {
		return nil, stream.Permanent(errors.New("the record has the key of -fail-key"))
	}
	return r, nil
}

func (f *flags) copy(_ context.Context, r *kgo.Record) ([]*kgo.Record, error) {
	copies := make([]*kgo.Record, f.copies)
	for i := range copies {
		number := kgo.RecordHeader{Key: "copy", Value: []byte(strconv.Itoa(i))}
		copies[i] = &kgo.Record{Key: r.Key, Value: r.Value, Headers: append(slices.Clip(r.Headers), number)}
	}
	return copies, nil
}
