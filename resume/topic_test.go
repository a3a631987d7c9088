package resume_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/resume/resumetest"
	"github.com/weir/weir/stream"
)

func TestTheTopicStoreConforms(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	require.NoError(t, resumetest.Check(t.Context(), resume.Topic(missing(t, c), c.Conn()...)), "in a topic that all create at once")
	require.NoError(t, resumetest.Check(t.Context(), resume.Topic(compacted(c, 3), c.Conn()...)), "on several partitions")
}

func TestAMissingTopicIsCreatedCompacted(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	s := sceneOn(t, c, c.Filled(1, 3), missing(t, c))
	require.Equal(t, offsets{0: span(0, 3)}, s.rest())
	settings, err := kafka.TopicSettings(c.Context(), c.Client, s.kept)
	require.NoError(t, err)
	require.Equal(t, "compact", settings["cleanup.policy"])
}

func TestATopicThatWouldDeletePositionsIsRefused(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	in := c.Filled(1, 1)
	for _, settings := range [][]string{nil, {"cleanup.policy=compact,delete"}, {"retention.ms=-1", "retention.bytes=1000000"}} {
		require.ErrorContains(t, sceneOn(t, c, in, c.Topic(1, settings...)).discard().Wait(), "retention would delete positions", "%v", settings)
	}
	require.Len(t, sceneOn(t, c, in, c.Topic(1, "retention.ms=-1", "retention.bytes=-1")).rest(), 1)
}

func TestASourceMayNotReadItsOwnResumeTopic(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	s.Topics, s.Pattern, s.Store = nil, s.topic+".*", resume.Topic(s.topic+".resume")
	require.ErrorContains(t, s.discard().Wait(), "the source would read it as input")
}

func TestBadConfigurationIsNamed(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*scene){
		"a Name and no Store":    func(s *scene) { s.Store = nil },
		"a name is 1 to 249":     func(s *scene) { s.Store = resume.Topic("no spaces") },
		"which Weir owns":        func(s *scene) { s.Store = resume.Topic("t", s.Cluster.Conn(kgo.TransactionalID("x"))...) },
		"the Partitions are [1]": func(s *scene) { s.Partitions = []int32{1} },
	} {
		s := newScene(t, 1, 0)
		spoil(s)
		require.ErrorContains(t, s.discard().Wait(), want)
	}
}

func TestConnectionsCutBeforeAClientsFirstAnswerAreWaitedOut(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"resume", "resume-writer-0"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 3)
			proxy, traps := s.Proxy(), make(chan *kafkatest.Trap, 1)
			s.Store = resume.Topic(s.kept, proxy.Conn()...)
			s.Hooks = func(name string) []kgo.Hook {
				if name == client { // the probe is over, and this client has yet to connect
					traps <- proxy.Drop(kafkatest.Request, kmsg.ApiVersions, 3)
				}
				return nil
			}
			require.Equal(t, offsets{0: span(0, 3)}, s.rest())
			require.Equal(t, 3, (<-traps).Caught())
			require.EqualValues(t, 3, s.stored(0))
		})
	}
}

func TestAFenceHoldsWhenTheResumeTopicGainsPartitions(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	var keys []resume.Key
	positions := map[resume.Key]resume.Position{}
	for i := range int32(10) {
		keys = append(keys, resume.Key{Topic: "t", Partition: i})
		positions[keys[i]] = resume.Position{Offset: 1}
	}
	first := s.open(resume.Consumer{Name: "job", Shared: true})
	require.NoError(t, first.Fence(s.Context(), keys))
	s.grow(s.kept, 5)
	require.NoError(t, s.open(resume.Consumer{Name: "job", Shared: true}).Fence(s.Context(), keys))
	var fenced *resume.FencedError
	require.ErrorAs(t, first.Save(s.Context(), positions), &fenced)
	require.ElementsMatch(t, keys, fenced.Keys)
}

func (s *scene) grow(topic string, partitions int) {
	grown, err := s.Admin.UpdatePartitions(s.Context(), partitions, topic)
	require.NoError(s.t, err)
	require.NoError(s.t, grown.Error())
	kafkatest.Eventually(s.t, "the partitions are there", func() bool { return len(s.Ends(topic)) == partitions })
}

func (s *scene) delete(topic string) {
	_, err := s.Admin.DeleteTopic(s.Context(), topic)
	require.NoError(s.t, err)
	s.Client.PurgeTopicsFromClient(topic)
}

func TestASessionRefusesAResumeTopicThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	session := s.open(resume.Consumer{Name: "job", Shared: true})
	require.NoError(t, session.Fence(s.Context(), []resume.Key{{}}))
	s.delete(s.kept)
	s.NamedTopic(s.kept, 1, "cleanup.policy=compact")
	_, err := session.Load(s.Context(), []resume.Key{{}})
	require.ErrorContains(t, err, "deleted and made again")
	require.True(t, stream.IsPermanent(err))
}

func TestTheDocumentedACLsAreEnoughAndNeeded(t *testing.T) {
	t.Parallel()
	for _, without := range []string{"nothing", "Read", "Write", "DescribeConfigs", "the transactional id"} {
		t.Run("without "+without, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Secured(t)
			s := sceneOn(t, c.Cluster, c.Filled(1, 3), compacted(c.Cluster, 1))
			user, conn := c.User()
			if s.Config.Conn = conn; without != "the transactional id" {
				acl := kadm.NewACLs().Allow("User:" + user).AllowHosts("*").TransactionalIDs("weir-resume/" + s.kept + "/").
					Operations(kadm.OpWrite).ResourcePatternType(kadm.ACLPatternPrefixed)
				_, err := c.Admin.CreateACLs(c.Context(), acl)
				require.NoError(t, err)
				t.Cleanup(func() { _, _ = c.Admin.DeleteACLs(c.Context(), acl) })
			}
			c.Allow(user, kmsg.ACLOperationRead, s.topic)
			for name, op := range map[string]kmsg.ACLOperation{"Read": kadm.OpRead, "Write": kadm.OpWrite, "DescribeConfigs": kadm.OpDescribeConfigs} {
				if name != without {
					c.Allow(user, op, s.kept)
				}
			}
			switch without {
			case "nothing":
				require.Equal(t, offsets{0: span(0, 3)}, s.rest())
				require.Empty(t, s.rest())
			case "DescribeConfigs":
				require.ErrorContains(t, s.discard().Wait(), "allow DescribeConfigs")
			case "the transactional id":
				require.ErrorIs(t, s.discard().Wait(), kerr.TransactionalIDAuthorizationFailed)
			case "Write":
				s.inGroup()
				s.Config.Conn = conn
				c.Allow(user, kadm.OpRead, s.Group)
				require.ErrorContains(t, s.discard().Wait(), "AUTHORIZATION_FAILED")
			default:
				require.ErrorIs(t, s.discard().Wait(), kerr.TopicAuthorizationFailed)
			}
		})
	}
}
