package chaos

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// A guarded pipeline copies one record and writes a dead letter for another, with the rights that it is given.
type guarded struct {
	*kafkatest.Secure
	from, to, letters, group, id string
}

func newGuarded(t *testing.T) guarded {
	c := kafkatest.Secured(t)
	return guarded{c, c.Filled(1, 2), c.Topic(1), c.Topic(1), kafkatest.Name(), kafkatest.Name()}
}

// A right is one ACL, with the name of its resource and the broker's answer if it is missing.
type right struct {
	acl      *kadm.ACLBuilder
	resource string
	refusal  error
}

// rights are those that docs/security.md lists. The last is a transaction's alone.
func (g guarded) rights() []right {
	return []right{
		{kadm.NewACLs().Topics(g.from).Operations(kadm.OpRead), g.from, kerr.TopicAuthorizationFailed},
		{kadm.NewACLs().Groups(g.group).Operations(kadm.OpRead), g.group, kerr.GroupAuthorizationFailed},
		{kadm.NewACLs().Topics(g.to).Operations(kadm.OpWrite), g.to, kerr.TopicAuthorizationFailed},
		{kadm.NewACLs().Topics(g.letters).Operations(kadm.OpWrite), g.letters, kerr.TopicAuthorizationFailed},
		{kadm.NewACLs().TransactionalIDs(g.id).Operations(kadm.OpWrite), g.id, kerr.TransactionalIDAuthorizationFailed},
	}
}

type guardedMode struct {
	name   string
	rights int
	wrap   func(string, stream.Sink[*kgo.Record], ...sink.Option) stream.Sink[*kgo.Record]
}

var guardedModes = []guardedMode{
	{"at-least-once", 4, func(_ string, s stream.Sink[*kgo.Record], _ ...sink.Option) stream.Sink[*kgo.Record] { return s }},
	{"exactly-once", 5, sink.ExactlyOnce[*kgo.Record]},
	{"all-or-nothing", 5, sink.AllOrNothing[*kgo.Record]},
}

func (g guarded) run(mode guardedMode, conn []kgo.Opt, opts ...sink.Option) error {
	records := source.Kafka(source.Config{Conn: conn, Group: g.group, Topics: []string{g.from}, UntilEnd: true})
	first := stream.Tap(records, func(_ context.Context, r *kgo.Record) error {
		if r.Offset > 0 {
			return errors.New("not the first")
		}
		return nil
	})
	return stream.To(first, mode.wrap(g.id, sink.Records(g.to), opts...), stream.OnFailure(sink.DeadLetter(g.letters))).Run(g.Context())
}

func (g guarded) requireDone(t *testing.T) {
	require.Len(t, g.Read(g.to), 1)
	require.Len(t, g.Read(g.letters), 1)
	g.AwaitNoLag(g.group, g.from)
}

func TestEachModeRunsWithItsLeastRights(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		for _, mode := range guardedModes {
			t.Run(mode.name, func(t *testing.T) {
				g := newGuarded(t)
				user, conn := g.User()
				for _, r := range g.rights()[:mode.rights] {
					g.Grant(user, r.acl)
				}
				require.NoError(t, g.run(mode, append(conn, protocol)))
				g.requireDone(t)
			})
		}
	})
}

func TestEachMissingRightIsNamed(t *testing.T) {
	t.Parallel()
	for _, mode := range guardedModes {
		for _, mayDescribe := range []bool{false, true} { // with Describe, the refusal comes only once work has begun
			t.Run(fmt.Sprintf("%s,describe=%t", mode.name, mayDescribe), func(t *testing.T) {
				t.Parallel()
				for i := range mode.rights {
					g := newGuarded(t)
					user, conn := g.User()
					rights := g.rights()[:mode.rights]
					missing := rights[i]
					for _, r := range slices.Delete(rights, i, i+1) {
						g.Grant(user, r.acl)
					}
					if mayDescribe {
						g.Grant(user, missing.acl.Operations(kadm.OpDescribe))
					}
					err := g.run(mode, conn)
					require.ErrorIs(t, err, missing.refusal)
					require.ErrorContains(t, err, missing.resource)
					require.Less(t, g.Committed(g.group, g.from)[0], int64(2))
				}
			})
		}
	}
}

// With a connection of its own, a transaction also probes the source's to compare the clusters.
func TestTransactionWritesOverMutualTLSWhileTheSourceLogsIn(t *testing.T) {
	t.Parallel()
	g := newGuarded(t)
	reader, conn := g.User()
	for _, r := range g.rights()[:2] {
		g.Grant(reader, r.acl)
	}
	for _, r := range g.rights() { // it commits the source's offsets
		g.Grant(kafkatest.CertificateUser, r.acl)
	}
	broker, roots, certificate := g.MutualAddr, g.Mutual.RootCAs, g.Mutual.Certificates[0]
	own := sink.Conn(
		kgo.SeedBrokers(broker),
		kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}}),
	)
	require.NoError(t, g.run(guardedModes[1], conn, own))
	g.requireDone(t)
}
