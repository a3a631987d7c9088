package health

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// maxRows is how many partitions the page shows until it is asked for all.
	maxRows = 50
	// longHeld is the age from which the page points a record out.
	longHeld = 5 * time.Second
)

type pageView struct {
	Nonce, Time string
	Pipelines   []pipelineView
}

type pipelineView struct {
	Snapshot
	Verdict, Tone string
	Reasons       []string
	Lag           int64
	OldestAge     time.Duration
	Window        time.Duration // of the rates, or 0 if there are none yet
	StageRows     []stageRow
	Rows          []partitionRow
}

type stageRow struct {
	Stage
	Rate, Mean, Slowest string
	Holds               bool // it has a record that has been held for long
}

type partitionRow struct {
	Partition
	Long, overdue bool
	Bar           []segment
}

// A segment is a part of a partition's lag.
type segment struct {
	Kind, Title string
	Count       int64
	Share       int64 // in thousandths
}

func newPipelineView(s Snapshot, all bool) pipelineView {
	v := pipelineView{Snapshot: s, Verdict: "Ready", Tone: "good"}
	if err := Ready(s); err != nil {
		v.Verdict, v.Tone = "Not ready", "warn"
		for reason := range strings.SplitSeq(err.Error(), "\n") {
			v.Reasons = append(v.Reasons, strings.TrimPrefix(reason, "health: "))
		}
	}
	if Live(s) != nil {
		v.Verdict, v.Tone = "Not live", "bad"
	}
	for _, p := range s.Partitions {
		v.Lag, v.OldestAge = v.Lag+p.Lag, max(v.OldestAge, p.OldestAge)
		v.Rows = append(v.Rows, newPartitionRow(p, s.Overdue))
	}
	// Healthy rows keep their places from one refresh to the next, unless there are too many to show.
	cut := !all && len(v.Rows) > maxRows
	slices.SortStableFunc(v.Rows, func(a, b partitionRow) int {
		if order := cmp.Compare(b.urgency(), a.urgency()); order != 0 || !cut {
			return order
		}
		return cmp.Compare(b.Lag, a.Lag)
	})
	if cut {
		v.Rows = v.Rows[:maxRows]
	}
	return v
}

func (r partitionRow) urgency() time.Duration {
	if r.overdue {
		return math.MaxInt64
	}
	if r.Long {
		return r.OldestAge
	}
	return 0
}

func newPartitionRow(p Partition, overdue []*MaxAgeError) partitionRow {
	row := partitionRow{Partition: p, overdue: slices.ContainsFunc(overdue, func(e *MaxAgeError) bool {
		return e.Origin.Topic == p.Topic && e.Origin.Partition == p.Partition
	})}
	row.Long = row.overdue || p.OldestAge >= longHeld
	received := p.Uncommitted + int64(p.InFlight) + p.BehindGap
	for _, s := range []segment{
		{Kind: "done", Title: "done, to be committed", Count: p.Uncommitted},
		{Kind: "flight", Title: "in flight", Count: int64(p.InFlight)},
		{Kind: "gap", Title: "done behind a gap", Count: p.BehindGap},
		{Kind: "unread", Title: "not yet read", Count: p.Lag - received},
	} {
		if s.Count > 0 {
			s.Share = max(1, int64(1000*float64(s.Count)/float64(max(p.Lag, received))))
			row.Bar = append(row.Bar, s)
		}
	}
	return row
}

// setStages compares the stages with what they were a while ago. It shows the whole run if that was not this run, or
// was only a moment ago.
func (v *pipelineView) setStages(before []Stage, ago time.Duration) {
	sameRun := slices.EqualFunc(before, v.Stages, func(a, b Stage) bool { return a.Calls <= b.Calls })
	if sameRun && ago >= time.Second {
		v.Window = ago
	} else {
		before = make([]Stage, len(v.Stages))
	}
	for i, s := range v.Stages {
		row := stageRow{Stage: s, Holds: slices.ContainsFunc(v.Rows, func(r partitionRow) bool { return r.Long && r.HeldBy == s.Name })}
		if v.Window > 0 {
			row.Rate = rate(float64(s.Calls-before[i].Calls) / ago.Seconds())
		}
		row.Mean, row.Slowest = latencies(&s.Latency, &before[i].Latency)
		v.StageRows = append(v.StageRows, row)
	}
}

// latencies describes the mean and the 99th percentile of what a histogram has gained.
func latencies(now, before *Histogram) (mean, p99 string) {
	n := now.Count() - before.Count()
	if n <= 0 {
		return "", ""
	}
	mean = duration(time.Duration((now.Seconds() - before.Seconds()) / float64(n) * float64(time.Second)))
	var within int64
	for i, bound := range bounds {
		within += now.Buckets[i] - before.Buckets[i]
		if 100*within >= 99*n {
			return mean, "≤ " + duration(bound)
		}
	}
	return mean, "> " + duration(bounds[len(bounds)-1])
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return strconv.FormatFloat(perSecond, 'f', 1, 64)
	}
	return number(int64(perSecond + 0.5))
}

// number groups the digits of a count.
func number(count any) string {
	digits := fmt.Sprint(count)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// duration keeps two digits or more.
func duration(d time.Duration) string {
	unit := time.Duration(1)
	for d >= 100*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
