package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// tail returns the whole lines of a file that only grows, from the first that was not done in an earlier run.
func tail(path string, store resume.Store) stream.Stream[string] {
	return stream.From(stream.SourceSpec[string]{
		Name: "tail", Traits: stream.Traits{Redelivers: true},
		Open: func(ctx context.Context) (stream.Reader[string], error) {
			checkpoints, err := resume.Open(ctx, store, resume.Consumer{Name: "tailer"}, time.Second)
			return &tailer{path: path, checkpoints: checkpoints}, err
		},
	})
}

// A tailer's position is the byte at which its first unfinished line begins. A tracker finds it, in whatever order the
// lines are acked.
type tailer struct {
	path        string
	checkpoints *resume.Checkpoints
	tracker     *ack.Tracker
	saved       int64
}

func (t *tailer) Read(ctx context.Context, out *stream.Emitter[string]) error {
	position, err := t.checkpoints.Load(ctx, t.path)
	if err == nil && position != nil {
		t.saved, err = strconv.ParseInt(string(position), 10, 64)
	}
	if err != nil {
		return err
	}
	t.tracker = ack.NewTracker(out.Epoch(), t.path, 0, ack.Position{Offset: t.saved})
	file, err := os.Open(t.path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	for {
		if err := t.emitNew(ctx, file, out); err != nil {
			return err
		}
		select {
		case <-time.After(100 * time.Millisecond):
			t.save()
		case <-ctx.Done():
			return nil
		}
	}
}

// emitNew emits the lines that have been completed since the last call.
func (t *tailer) emitNew(ctx context.Context, file *os.File, out *stream.Emitter[string]) error {
	at := t.tracker.Next()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < at {
		return fmt.Errorf("%s has been cut below byte %d", t.path, at)
	}
	for lines := bufio.NewReader(io.NewSectionReader(file, at, info.Size()-at)); ctx.Err() == nil; t.save() {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		handle := t.tracker.Track([]int64{at}, nil).At(0)
		at += int64(len(line))
		t.tracker.Advance(at)
		out.Emit(strings.TrimSuffix(line, "\n"), handle)
	}
	return nil
}

func (t *tailer) save() {
	if done := t.tracker.Position().Offset; done != t.saved {
		t.checkpoints.Update(t.path, strconv.AppendInt(nil, done, 10), nil)
		t.saved = done
	}
}

// Close comes after the last ack.
func (t *tailer) Close(ctx context.Context) error {
	if t.tracker != nil {
		t.save()
	}
	return t.checkpoints.Close(ctx)
}
