package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/kafkatest"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

func TestSIGTERMCommitsAndExitsZero(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	from, to, group := c.Filled(2, 50), c.Topic(1), kafkatest.Name()
	r := c.Relay("-from", from, "-to", to, "-group", group, "-commit-interval", "1h")
	r.AwaitReady()
	kafkatest.Eventually(t, "all is copied", func() bool { return c.Ends(to)[0] == 100 })
	require.Empty(t, c.Committed(group, from))
	r.Stop()
	require.Equal(t, c.Ends(from), c.Committed(group, from))
}
