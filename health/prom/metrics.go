package prom

import (
	"maps"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/health"
)

// A metric is one number about a T. It is a counter if its name ends in "_total".
type metric[T any] struct {
	name, help string
	value      func(*T) float64
	labels     prometheus.Labels
	desc       *prometheus.Desc
}

func number[T any, N int | int64 | float64](name, help string, value func(*T) N) metric[T] {
	return metric[T]{name: "weir_" + name, help: help, value: func(t *T) float64 { return float64(value(t)) }}
}

func flag[T any](name, help string, set func(*T) bool) metric[T] {
	return number(name, help, func(t *T) int {
		if set(t) {
			return 1
		}
		return 0
	})
}

func transactions(outcome string, value func(*health.Snapshot) int64) metric[health.Snapshot] {
	m := number("transactions_total", "Kafka transactions that have ended.", value)
	m.labels = prometheus.Labels{"outcome": outcome}
	return m
}

type (
	snapshot  = health.Snapshot
	stage     = health.Stage
	partition = health.Partition
)

var pipelineMetrics = []metric[snapshot]{
	flag("live", "1 if the liveness probe passes.", func(s *snapshot) bool { return health.Live(*s) == nil }),
	flag("ready", "1 if the readiness probe passes.", func(s *snapshot) bool { return health.Ready(*s) == nil }),
	number("in_flight_records", "Records received and not settled.", func(s *snapshot) int { return s.InFlight }),
	number("commits_total", "Times that positions were stored.", func(s *snapshot) int64 { return s.Counts.Commits }),
	number("commit_failures_total", "Attempts to store positions that failed.", func(s *snapshot) int64 { return s.Counts.CommitFailures }),
	transactions("committed", func(s *snapshot) int64 { return s.Counts.Committed }),
	transactions("aborted", func(s *snapshot) int64 { return s.Counts.Aborted }),
	transactions("unknown", func(s *snapshot) int64 { return s.Counts.Unknown }),
	number("dead_letters_total", "Dead letters given to the producer.", func(s *snapshot) int64 { return s.Counts.DeadLetters }),
	number("rebalances_total", "Assignments that the group gave this member.", func(s *snapshot) int64 { return s.Counts.Rebalances }),
	number("lost_partitions_total", "Partitions that went with no chance to commit.", func(s *snapshot) int64 { return s.Counts.LostPartitions }),
	number("lost_offsets_total", "Offsets that left the log unread.", func(s *snapshot) int64 { return s.LostOffsets }),
	number("refused_acks_total", "Times that a broker did not take a share group's acknowledgements for a partition.",
		func(s *snapshot) int64 { return s.RefusedAcks }),
}

var stageMetrics = []metric[stage]{
	number("stage_calls_total", "Calls of the stage's function, or values taken by a stage without one.", func(s *stage) int64 { return s.Calls }),
	number("stage_failures_total", "Errors, nacks and panics.", func(s *stage) int64 { return s.Failures }),
	number("stage_retries_total", "Failures that were to be tried again.", func(s *stage) int64 { return s.Retries }),
	number("stage_given_up_total", "Values that went to the failure policy.", func(s *stage) int64 { return s.GivenUp }),
	number("stage_queued_values", "Values that wait at the stage.", func(s *stage) int { return s.Queued }),
	number("stage_busy_workers", "Calls in progress.", func(s *stage) int { return s.Busy }),
	number("stage_workers", "The most calls that can be in progress.", func(s *stage) int { return s.Workers }),
}

var partitionMetrics = []metric[partition]{
	number("partition_lag_offsets", "Offsets from the commit to the end of the log.", func(p *partition) int64 { return p.Lag }),
	number("partition_in_flight_records", "Records received and not settled.", func(p *partition) int { return p.InFlight }),
	number("partition_behind_gap_offsets", "Offsets that are done above an unsettled record.", func(p *partition) int64 { return p.BehindGap }),
	number("partition_oldest_unsettled_age_seconds", "Time since the lowest unsettled record was received, or 0.",
		func(p *partition) float64 { return p.OldestAge.Seconds() }),
	flag("partition_paused", "1 while the partition is not fetched.", func(p *partition) bool { return p.Paused }),
}

// A family is the metrics of one pipeline that share their variable labels.
type family[T any] []metric[T]

func bind[T any](metrics []metric[T], pipeline prometheus.Labels, variable ...string) (bound family[T]) {
	for _, m := range metrics {
		labels := maps.Clone(pipeline)
		maps.Copy(labels, m.labels)
		m.desc = prometheus.NewDesc(m.name, m.help, variable, labels)
		bound = append(bound, m)
	}
	return bound
}

func (f family[T]) describe(descs chan<- *prometheus.Desc) {
	for _, m := range f {
		descs <- m.desc
	}
}

func (f family[T]) collect(out chan<- prometheus.Metric, of *T, labels ...string) {
	for _, m := range f {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(m.name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(m.desc, kind, m.value(of), labels...)
	}
}
