package prom

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/health"
)

// NewCollector returns a collector of the pipelines' metrics, to be registered before or while they run. Give each a
// stream.Name: the second of one name is labelled "name-2", and so is the second stage of one name. A registry refuses
// two collectors that share a pipeline's name.
func NewCollector(pipelines ...health.Reporter) prometheus.Collector {
	var c collector
	taken := names{}
	for _, p := range pipelines {
		labels := prometheus.Labels{"pipeline": taken.unique(p.Snapshot().Name)}
		c = append(c, exporter{
			pipeline:   p,
			whole:      bind(pipelineMetrics, labels),
			stages:     bind(stageMetrics, labels, "stage"),
			partitions: bind(partitionMetrics, labels, "topic", "partition"),
			latency:    prometheus.NewDesc("weir_stage_call_duration_seconds", "Time in the stage's function; sampled at high rates.", []string{"stage"}, labels),
		})
	}
	return c
}

type collector []exporter

func (c collector) Describe(descs chan<- *prometheus.Desc) {
	for _, e := range c {
		e.whole.describe(descs)
		e.stages.describe(descs)
		e.partitions.describe(descs)
		descs <- e.latency
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, e := range c {
		e.collect(out)
	}
}

// An exporter has the metrics of one pipeline.
type exporter struct {
	pipeline   health.Reporter
	whole      family[health.Snapshot]
	stages     family[health.Stage]
	partitions family[health.Partition]
	latency    *prometheus.Desc
}

func (e exporter) collect(out chan<- prometheus.Metric) {
	s := e.pipeline.Snapshot()
	e.whole.collect(out, &s)
	taken := names{}
	for _, stage := range s.Stages {
		name := taken.unique(stage.Name)
		e.stages.collect(out, &stage, name)
		if stage.Latency.Count() > 0 {
			out <- histogram(e.latency, &stage.Latency, name)
		}
	}
	if s.Phase == health.Stopped { // it owns none of those that it left
		return
	}
	for id, p := range furthestBehind(s.Partitions) {
		e.partitions.collect(out, p, id[:]...)
	}
}

// furthestBehind returns the partitions by their labels. Two merged sources can own the same one, and a repeated
// series would fail the whole scrape.
func furthestBehind(partitions []health.Partition) map[[2]string]*health.Partition {
	byLabels := make(map[[2]string]*health.Partition, len(partitions))
	for i, p := range partitions {
		id := [2]string{text(p.Topic), strconv.Itoa(int(p.Partition))}
		if other := byLabels[id]; other == nil || other.Lag < p.Lag {
			byLabels[id] = &partitions[i]
		}
	}
	return byLabels
}

func histogram(desc *prometheus.Desc, h *health.Histogram, labels ...string) prometheus.Metric {
	var count uint64
	buckets := map[float64]uint64{}
	for i, bound := range health.Bounds() {
		count += uint64(h.Buckets[i])
		buckets[bound.Seconds()] = count
	}
	return prometheus.MustNewConstHistogram(desc, uint64(h.Count()), h.Seconds(), buckets, labels...)
}

// names makes label values distinct.
type names map[string]bool

func (taken names) unique(name string) string {
	unique := text(name)
	for n := 2; taken[unique]; n++ {
		unique = fmt.Sprintf("%s-%d", text(name), n)
	}
	taken[unique] = true
	return unique
}

// text returns a valid label value.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
