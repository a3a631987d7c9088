package prom_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/health/prom"
)

type fixed health.Snapshot

func (f fixed) Snapshot() health.Snapshot { return health.Snapshot(f) }

func registry(t *testing.T, pipelines ...health.Reporter) *prometheus.Registry {
	r := prometheus.NewPedanticRegistry()
	require.NoError(t, r.Register(prom.NewCollector(pipelines...)))
	return r
}

func scrape(t *testing.T, r *prometheus.Registry) string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

func requireSeries(t *testing.T, scraped string, series ...string) {
	t.Helper()
	for _, s := range series {
		require.Contains(t, scraped, "\n"+s+"\n")
	}
}

func TestEachFactOfASnapshotHasItsSeries(t *testing.T) {
	t.Parallel()
	stage := health.Stage{Name: "s", Calls: 20, Failures: 21, Retries: 22, GivenUp: 23, Queued: 24, Busy: 25, Workers: 26}
	stage.Latency.Add(time.Millisecond, 500)
	stage.Latency.Add(time.Hour, 1)
	p := fixed{
		Name: "p", Phase: health.Draining, InFlight: 2, LostOffsets: 3, RefusedAcks: 12, Stages: []health.Stage{stage},
		Counts:     health.Counts{Commits: 4, CommitFailures: 5, Committed: 6, Aborted: 7, Unknown: 8, DeadLetters: 9, Rebalances: 10, LostPartitions: 11},
		Partitions: []health.Partition{{Topic: "t", Partition: 1, Lag: 30, InFlight: 31, BehindGap: 32, OldestAge: 33 * time.Second, Paused: true}},
	}
	const whole, ofStage, ofPartition = `{pipeline="p"} `, `{pipeline="p",stage="s"} `, `{partition="1",pipeline="p",topic="t"} `
	requireSeries(t, scrape(t, registry(t, p)),
		"weir_live"+whole+"1", "weir_ready"+whole+"0", "weir_in_flight_records"+whole+"2", "weir_lost_offsets_total"+whole+"3",
		"weir_commits_total"+whole+"4", "weir_commit_failures_total"+whole+"5", "weir_refused_acks_total"+whole+"12",
		`weir_transactions_total{outcome="committed",pipeline="p"} 6`, `weir_transactions_total{outcome="aborted",pipeline="p"} 7`,
		`weir_transactions_total{outcome="unknown",pipeline="p"} 8`,
		"weir_dead_letters_total"+whole+"9", "weir_rebalances_total"+whole+"10", "weir_lost_partitions_total"+whole+"11",
		"weir_stage_calls_total"+ofStage+"20", "weir_stage_failures_total"+ofStage+"21", "weir_stage_retries_total"+ofStage+"22",
		"weir_stage_given_up_total"+ofStage+"23", "weir_stage_queued_values"+ofStage+"24", "weir_stage_busy_workers"+ofStage+"25",
		"weir_stage_workers"+ofStage+"26",
		`weir_stage_call_duration_seconds_bucket{pipeline="p",stage="s",le="0.0001"} 0`,
		`weir_stage_call_duration_seconds_bucket{pipeline="p",stage="s",le="0.001"} 500`,
		`weir_stage_call_duration_seconds_bucket{pipeline="p",stage="s",le="60"} 500`,
		"weir_stage_call_duration_seconds_count"+ofStage+"501", "weir_stage_call_duration_seconds_sum"+ofStage+"3600.5",
		"weir_partition_lag_offsets"+ofPartition+"30", "weir_partition_in_flight_records"+ofPartition+"31",
		"weir_partition_behind_gap_offsets"+ofPartition+"32", "weir_partition_oldest_unsettled_age_seconds"+ofPartition+"33",
		"weir_partition_paused"+ofPartition+"1")
	problems, err := testutil.CollectAndLint(prom.NewCollector(p))
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestRepeatedAndOddNamesDoNotFailAScrape(t *testing.T) {
	t.Parallel()
	p := fixed{
		Name:       "weir",
		Stages:     []health.Stage{{Name: "decode", Calls: 1}, {Name: "decode", Calls: 2}, {Name: "decode-2", Calls: 3}, {Name: "a\"}\n\xff", Calls: 4}},
		Partitions: []health.Partition{{Topic: "t", Lag: 1}, {Topic: "t", Lag: 9}, {Topic: "t", Lag: 2}},
	}
	requireSeries(t, scrape(t, registry(t, p, p)),
		`weir_stage_calls_total{pipeline="weir",stage="decode"} 1`, `weir_stage_calls_total{pipeline="weir-2",stage="decode-2"} 2`,
		`weir_stage_calls_total{pipeline="weir",stage="decode-2-2"} 3`, `weir_stage_calls_total{pipeline="weir",stage="a\"}\n`+"\uFFFD"+`"} 4`,
		`weir_partition_lag_offsets{partition="0",pipeline="weir",topic="t"} 9`)
}

func TestCollectorsOfDifferentPipelinesShareARegistry(t *testing.T) {
	t.Parallel()
	r := registry(t, fixed{Name: "a"})
	require.NoError(t, r.Register(prom.NewCollector(fixed{Name: "b"})))
	require.ErrorContains(t, r.Register(prom.NewCollector(fixed{Name: "a"})), "duplicate")
	requireSeries(t, scrape(t, r), `weir_live{pipeline="a"} 1`, `weir_live{pipeline="b"} 1`)
}
