package source

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
)

// fatal lists the answers that the client would retry for ever, and that only a person can mend.
var fatal = []error{
	kerr.SaslAuthenticationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	kerr.InvalidGroupID, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol, kerr.GroupMaxSizeReached,
	kerr.FencedInstanceID, kerr.UnsupportedAssignor, kerr.UnsupportedVersion, kerr.InvalidRegularExpression,
	kerr.InvalidTopicException, kerr.UnknownTopicID, kerr.GroupIDNotFound,
}

// handle deals with an error from a poll, and returns one if the run must end.
func (c *consumer) handle(ctx context.Context, f fault) error {
	if errors.Is(f.Err, context.Canceled) || errors.Is(f.Err, context.DeadlineExceeded) || errors.Is(f.Err, errFetchFull) {
		return nil
	}
	cut, wasCut := errors.AsType[*kgo.ErrDataLoss](f.Err)
	switch {
	case wasCut:
		c.rewound(f.partition, cut)
	case errors.Is(f.Err, kerr.OffsetOutOfRange):
		c.outOfRange(ctx, f.partition)
	case errors.Is(f.Err, kerr.UnknownTopicID) && c.Pattern != "" && c.Group == "": // assignLoop lets go of the topic
	case errors.Is(f.Err, kerr.UnknownTopicID) && c.Pattern != "":
		c.client.PurgeTopicsFromClient(f.Topic) // so that a new topic of that name is found
	default:
		return weigh(c.host, c.Group, f.FetchError)
	}
	return nil
}

// weigh returns a poll's error if the run must end on it, and otherwise logs it.
func weigh(h *host.Host, group string, f kgo.FetchError) error {
	switch {
	case f.Topic == "" && isFatal(f.Err):
		return fmt.Errorf("group %q: %w", group, f.Err)
	case f.Topic != "" && (isFatal(f.Err) || isUnreadable(f.Err)):
		return fmt.Errorf("%v: %w", kafka.Partition{Topic: f.Topic, Partition: f.Partition}, f.Err)
	}
	h.Log.Warn("the client met an error, and will try again", "topic", f.Topic, "partition", f.Partition, "error", f.Err)
	return nil
}

func isFatal(err error) bool {
	return slices.ContainsFunc(fatal, func(kind error) bool { return errors.Is(err, kind) })
}

// isUnreadable reports whether a partition's error is of its data, such as a bad checksum or a batch that is too large.
func isUnreadable(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	_, network := errors.AsType[net.Error](err)
	_, cut := errors.AsType[*kgo.ErrFirstReadEOF](err)
	return !answered && !network && !cut && !kgo.IsRetryableBrokerErr(err)
}

// outOfRange finds out which end of the log a position is beyond. If it cannot, the client reports it again.
func (c *consumer) outOfRange(ctx context.Context, p *partition) {
	if p == nil {
		return
	}
	starts, ends := c.bounds(ctx, []kafka.Partition{p.id})
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := starts[p.id]; known && c.partitions[p.id] == p && c.checkRange(p, starts, ends) {
		p.tracker.Advance(starts[p.id])
		c.seek(p)
	}
}

// bounds returns the ends of the logs that answer in time.
func (c *consumer) bounds(ctx context.Context, partitions []kafka.Partition) (starts, ends kafka.Offsets) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	starts, _ = kafka.List(ctx, c.client.Client, kafka.LogStart, partitions)
	ends, _ = kafka.List(ctx, c.client.Client, kafka.HighWatermark, partitions)
	return starts, ends
}

// checkRange reports whether nothing speaks against a partition's position, and otherwise acts on the loss. The caller
// holds mu.
func (c *consumer) checkRange(p *partition, starts, ends kafka.Offsets) bool {
	next := p.tracker.Next()
	start, hasStart := starts[p.id]
	end, hasEnd := ends[p.id]
	switch {
	case hasStart && next >= 0 && next < start:
		if c.lose(p, next, next, start) {
			p.tracker.Advance(start) // the epoch goes on: its records in flight are all that is left of them
			c.seek(p)
		}
	case hasStart && hasEnd && next > end:
		if c.lose(p, next, end, next) {
			c.begin(p.id, ack.Position{Offset: start})
		}
	default:
		return true
	}
	return false
}

// rewound acts on the client having found the log cut, and gone back.
func (c *consumer) rewound(p *partition, cut *kgo.ErrDataLoss) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p == nil || c.partitions[p.id] != p || p.pauses&halted != 0 {
		return
	}
	if !c.lose(p, cut.ConsumedTo, cut.ResetTo, cut.ConsumedTo) {
		return
	}
	// What was done below the cut stays done; with a sink that commits, only once it is committed.
	done := p.tracker.Position()
	if c.claimed() {
		done = p.base
	}
	from := ack.Position{Offset: min(cut.ResetTo, max(done.Offset, p.start, 0))}
	for _, r := range done.Done {
		r.To = min(r.To, cut.ResetTo)
		if r.From < r.To && r.From > from.Offset {
			from.Done = append(from.Done, r)
		}
	}
	c.begin(p.id, from)
}

// lose reports that offsets are gone, and whether to go on. The caller holds mu.
func (c *consumer) lose(p *partition, position, from, to int64) bool {
	if !c.ContinueAfterLostData {
		c.pause(p, halted, true)
		c.host.Fail(&LostDataError{Topic: p.id.Topic, Partition: p.id.Partition, Position: position, From: from, To: to})
		return false
	}
	c.lost.Add(to - from)
	c.host.Log.Error("data was lost; going on from what is left",
		"topic", p.id.Topic, "partition", p.id.Partition, "from", from, "to", to, "offsets", to-from)
	return true
}
