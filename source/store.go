package source

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// maxStoredGaps is the most bytes of a gap map in a store, which has more room than a group's metadata.
const maxStoredGaps = 32 << 10

func (c *consumer) openStore(ctx context.Context) (err error) {
	store := c.Store
	if c.claimed() {
		store = c.ledger.Store
	}
	if store == nil {
		return nil
	}
	c.gapLimit = maxStoredGaps
	c.session, err = store.Open(ctx, resume.Consumer{
		Name: cmp.Or(c.Group, c.Name), Shared: c.Group != "", Conn: c.Conn, Hooks: c.Hooks,
		OnFenced:   func(fenced *resume.FencedError) { _ = c.judge(fenced) },
		OnProgress: func(done, total int64) { c.updateCondition("positions", fmt.Sprintf("loading: %d of %d", done, total)) },
	})
	return err
}

func (c *consumer) closeStore(ctx context.Context) error {
	if c.session == nil {
		return nil
	}
	return c.session.Close(ctx)
}

func keysOf(partitions []kafka.Partition) []resume.Key {
	keys := make([]resume.Key, len(partitions))
	for i, id := range partitions {
		keys[i] = resume.Key(id)
	}
	return keys
}

// takeFromStore fences the partitions and returns their positions, and the ids of their topics. It waits for as long as
// the store fails: a failure never means that there is no position.
func (c *consumer) takeFromStore(ctx context.Context, gained []kafka.Partition) (positions map[kafka.Partition]stored, topicIDs map[string]string, err error) {
	if len(gained) == 0 {
		return nil, nil, nil
	}
	c.setCondition(health.Condition{Name: "positions", Detail: "loading"})
	if c.Group != "" { // with no group, assignNew clears it once the client has the partitions
		defer c.clearCondition("positions")
	}
	final := func(err error) bool { return errors.Is(c.judge(err), host.ErrClosed) || c.host.Failed() }
	err = kafka.Persist(ctx, math.MaxInt64, final, func(ctx context.Context) (err error) {
		if err = c.session.Fence(ctx, keysOf(gained)); err == nil {
			positions, err = c.loadFromStore(ctx, gained)
		}
		if err == nil {
			topicIDs, err = c.checkTopics(ctx, gained, positions)
		}
		if err != nil && ctx.Err() == nil {
			c.host.Log.Warn("positions could not be loaded", "error", err)
			c.updateCondition("positions", err.Error())
		}
		return err
	})
	return positions, topicIDs, err
}

func (c *consumer) loadFromStore(ctx context.Context, partitions []kafka.Partition) (map[kafka.Partition]stored, error) {
	loaded, err := c.session.Load(ctx, keysOf(partitions))
	if err != nil {
		return nil, err
	}
	positions := map[kafka.Partition]stored{}
	for key, p := range loaded {
		s, err := c.parse(kafka.Partition(key), p.Offset, p.Gaps, p.LeaderEpoch)
		if err != nil {
			return nil, err
		}
		s.topicID = p.TopicID
		positions[kafka.Partition(key)] = s
	}
	return positions, nil
}

// checkTopics returns the topics' ids, and refuses a position that was stored for an earlier topic of the same name.
func (c *consumer) checkTopics(ctx context.Context, gained []kafka.Partition, positions map[kafka.Partition]stored) (map[string]string, error) {
	topics, err := kafka.Describe(ctx, c.client.Client, topicsOf(gained)...)
	if err != nil {
		return nil, err
	}
	topicIDs := idsOf(topics)
	for id, s := range positions {
		if now := topicIDs[id.Topic]; s.topicID != "" && now != "" && s.topicID != now {
			return nil, stream.Permanent(fmt.Errorf("%v: the stored position is for a topic that has been deleted and made again "+
				"(its id was %s and is %s); reset the position in the store", id, s.topicID, now))
		}
	}
	return topicIDs, nil
}

// idsOf returns the topics' ids as Kafka's tools print them. A broker too old to have ids gives "".
func idsOf(topics []kmsg.MetadataResponseTopic) map[string]string {
	topicIDs := map[string]string{}
	for _, t := range topics {
		topicIDs[*t.Topic] = ""
		if t.TopicID != [16]byte{} {
			topicIDs[*t.Topic] = base64.RawURLEncoding.EncodeToString(t.TopicID[:])
		}
	}
	return topicIDs
}

// saveToStore stores positions, cutting gap maps that are too long. The caller holds owner.
func (c *consumer) saveToStore(ctx context.Context, positions map[kafka.Partition]stored) error {
	saved := map[resume.Key]resume.Position{}
	for id, s := range positions {
		gaps, _ := s.GapMap(c.gapLimit)
		saved[resume.Key(id)] = resume.Position{Offset: s.Offset, Gaps: gaps, LeaderEpoch: s.leaderEpoch, TopicID: s.topicID}
	}
	if err := c.session.Save(ctx, saved); err != nil {
		return fmt.Errorf("source: saving positions: %w", err)
	}
	for id, s := range positions {
		c.noteCommitted(id, s)
	}
	return nil
}

// judge acts on a store's error, and returns host.ErrClosed in its place if it has ended the run. In a group, a fence
// ends only the epochs concerned: either this member is about to learn that it has lost them, or a member that had
// been replaced woke up and fenced their true owner.
func (c *consumer) judge(err error) error {
	fence, isFence := errors.AsType[*resume.FencedError](err)
	if isFence && c.Group != "" && !c.finished.Load() && !c.host.Atomic {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, key := range fence.Keys {
			if p := c.partitions[kafka.Partition(key)]; p != nil {
				p.tracker.End(errLost)
				p.releaseUncommitted()
				c.pause(p, fenced|halted, true)
			}
		}
	} else if isFence || stream.IsPermanent(err) {
		if !c.storeFailed.Swap(true) {
			c.host.Fail(fmt.Errorf("source: %w", err))
		}
		return host.ErrClosed
	}
	return err
}

// tendGroup keeps a group in step with the store: it copies positions to it, and takes fenced partitions back if the
// group still counts them as ours.
func (c *consumer) tendGroup() {
	if c.session == nil || c.Group == "" || !c.group.TryLock() {
		return
	}
	defer c.group.Unlock()
	c.mirror(c.ctx)
	ctx, cancel := context.WithTimeout(c.ctx, commitLimit)
	defer cancel()
	doubtful := map[kafka.Partition]stored{}
	c.mu.Lock()
	for id, p := range c.partitions {
		if p.pauses&fenced != 0 {
			doubtful[id] = stored{Position: ack.Position{Offset: max(p.committed.Offset, 0)}, leaderEpoch: -1}
		}
	}
	c.mu.Unlock()
	if len(doubtful) > 0 && c.send(ctx, doubtful) == nil { // the coordinator takes a commit only from a member
		_ = c.assume(ctx, slices.Collect(maps.Keys(doubtful)), nil) // after a failure they stay fenced, for the next turn
	}
}

// mirror copies the store's positions to the group, for the tools that show lag. The caller holds group.
func (c *consumer) mirror(ctx context.Context) {
	if c.session == nil || c.Group == "" {
		return
	}
	behind, all := map[kafka.Partition]stored{}, c.committable()
	c.mu.Lock()
	for _, p := range all {
		if p.committed.Offset+1 != p.mirrored {
			behind[p.id] = stored{Position: p.committed, leaderEpoch: -1}
		}
	}
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	if len(behind) > 0 && c.send(ctx, behind) == nil { // nothing depends on it, and the next turn tries again
		for _, p := range all {
			if s, ok := behind[p.id]; ok {
				p.mirrored = s.Offset + 1
			}
		}
	}
}
