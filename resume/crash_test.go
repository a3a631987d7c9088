package resume_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/kafkatest"
)

func TestTheRelayLosesNothingAcrossKills(t *testing.T) {
	t.Parallel()
	c := kafkatest.Real(t)
	const each = 3000
	from, to := c.Filled(3, each), c.Topic(1)
	t.Cleanup(func() { _, _ = c.Admin.DeleteTopics(c.Context(), from+".resume") })
	args := []string{"-mode", "resume", "-group", "job", "-from", from, "-to", to, "-workers", "8", "-commit-interval", "10ms"}
	for range 5 {
		before := c.Ends(to)[0]
		relay := c.Relay(append(args, "-work", "5ms", "-hang-key", "1-7")...)
		kafkatest.Eventually(t, "it has copied more", func() bool {
			require.False(t, relay.Exited())
			return c.Ends(to)[0] > before+500
		})
		relay.Kill()
	}
	before := c.Ends(to)[0]
	require.Zero(t, c.Relay(append(args, "-until-end")...).Wait())
	require.Less(t, c.Ends(to)[0]-before, int64(3*each), "it did not begin again")
	copied := map[string]bool{}
	for _, r := range c.Read(to) {
		copied[string(r.Key)] = true
	}
	require.Len(t, copied, 3*each)
}
