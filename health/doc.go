// Package health answers an orchestrator's probes from a [Snapshot] of a pipeline's state.
//
// Liveness fails only for what a restart can mend: the pipeline has stopped on an error, user code has held a record
// past the max age, or records are unsettled and nothing has moved for that long with no known reason. Waiting in
// line, a backoff, an open batch, an idle topic, a rebalance and a broker outage do not fail it.
//
// Readiness fails before the pipeline has started, once it drains, whenever liveness fails, and for as long as a
// [Condition] lasts, such as an outage or commits that keep failing.
//
// Startup passes once the sinks are open and the sources know where to read.
//
// [Handler] also serves a status page. Neither it nor the probes do any I/O. They never show a payload, or the text of
// an error from user code, which might quote one.
package health
