package prom_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
)

func TestPromtoolAcceptsTheRulesAndTheyFire(t *testing.T) {
	t.Parallel()
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		t.Skip("promtool is not on the PATH; Debian's prometheus package has it")
	}
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", "alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}

func TestTheRulesUseOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	exported := scrape(t, registry(t, fixed{Stages: []health.Stage{{}}, Partitions: []health.Partition{{}}}))
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	used := regexp.MustCompile(`weir_\w+`).FindAllString(string(rules), -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		require.Contains(t, exported, "\n"+name+"{")
	}
}
