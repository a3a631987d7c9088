package source

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/stream"
)

// ShareConfig sets up a [Share] source.
type ShareConfig struct {
	// Conn holds franz-go's options: the brokers, TLS and SASL. Sinks inherit it.
	Conn []kgo.Opt
	// Hooks, if set, is called for each client that the pipeline opens, with a name such as "source" or "source:1". A
	// name comes again only after its client has closed. It must return new hooks each time.
	Hooks func(client string) []kgo.Hook

	// Group is the share group. No consumer group may have the same name.
	Group string
	// Topics must exist at start.
	Topics []string

	// Start is where a new group begins: [Earliest], the default, or [Latest]. Like reading only committed records, it
	// is a setting of the group, which Run makes unless someone has made it before.
	Start Start
	// KeepGroupSettings leaves the group's settings alone. It is for a group that an operator has set up.
	KeepGroupSettings bool
	// DeliveryLimit is the group's share.delivery.count.limit, for when ACLs keep Run from reading it. If both are
	// known the lower counts, and if neither is, 2.
	DeliveryLimit int

	// Recover decides what becomes of a record that a stage has given up on: it is released after the delay, or else
	// goes to the failure policy and is rejected. It is not asked on the last delivery, which always goes to the policy.
	// If several parts of a record fail, the choice for the first holds for all. It is called from any goroutine, and
	// must not block. The default is [ReleasePassing].
	Recover func(r *kgo.Record, err error) (delay time.Duration, release bool)

	// Clients is how many members of the group this source runs, and PollSize the most records that one takes at once.
	// By default both follow the pipeline's pace, up to 32 and 1,000, so that about a second of work is in flight.
	Clients, PollSize int
}

// ReleasePassing is the default for [ShareConfig.Recover]. It releases a record unless its error is permanent: after
// the delay of a stream.RetryAfter, or else after 250 ms, doubled for each earlier delivery up to 8 s.
func ReleasePassing(r *kgo.Record, err error) (delay time.Duration, release bool) {
	if asked, ok := stream.RetryDelay(err); ok {
		return asked, !stream.IsPermanent(err)
	}
	return 250 * time.Millisecond << min(max(r.DeliveryCount()-1, 0), 5), !stream.IsPermanent(err)
}

var errNoOffsets = errors.New("a share group acknowledges each record by itself and has no offsets, " +
	"so no transaction or resume store can include its progress; read from source.Kafka")

func (c ShareConfig) check(budget host.Load) error {
	switch {
	case c.Group == "":
		return errors.New("the Group is empty; name the share group")
	case len(c.Topics) == 0:
		return errors.New("the Topics are empty; name each topic")
	case c.Start.at != nil:
		return errors.New("the Start is a time, and a share group cannot seek; use Earliest or Latest, or have an operator reset the group")
	case c.Start.latest && c.KeepGroupSettings:
		return errors.New("the Start is a setting of the group, which KeepGroupSettings leaves alone; leave one of them out")
	case c.DeliveryLimit < 0:
		return fmt.Errorf("the DeliveryLimit is %d; it must be above 0, or 0 to read it from the group", c.DeliveryLimit)
	case c.Clients < 0 || c.Clients > maxFixedClients:
		return fmt.Errorf("the Clients are %d; they must be from 1 to %d, or 0 to adapt", c.Clients, maxFixedClients)
	case c.PollSize < 0 || c.PollSize > maxFixedPoll:
		return fmt.Errorf("the PollSize is %d; it must be from 1 to %d, or 0 to adapt", c.PollSize, maxFixedPoll)
	case int64(max(c.Clients, 1)*max(c.PollSize, 1)) > budget.Records:
		return fmt.Errorf("the Clients are %d and the PollSize is %d, which is more than the Budget of %d records; lower them or raise it",
			c.Clients, c.PollSize, budget.Records)
	}
	for _, topic := range c.Topics {
		if err := kafka.CheckTopic(topic); err != nil {
			return fmt.Errorf("in Topics, %w, and a share group takes no pattern", err)
		}
	}
	return nil
}

// forShare rewords the refusal of an option whose usual replacement a share group lacks.
func forShare(err error) error {
	if owned, ok := errors.AsType[*kafka.OwnedError](err); ok {
		switch owned.Option {
		case "ConsumeRegex":
			owned.Fix = "a share group takes no pattern, so name each of the Topics"
		case "ConsumePartitions":
			owned.Fix = "the broker shares out a share group's partitions, so set Topics"
		case "ConsumeStartOffset", "ConsumeResetOffset", "AdjustFetchOffsetsFn", "OnOffsetsFetched", "AutoCommitInterval":
			owned.Fix = "a share group has no offsets to seek or commit, so leave it out"
		case "TransactionalID", "TransactionTimeout":
			owned.Fix = errNoOffsets.Error()
		}
	}
	return err
}
