// Package prom exports pipelines' snapshots as Prometheus metrics.
//
// A scrape reads the counts that every pipeline keeps anyway, so it adds no work for each record, and the series of a
// partition end when the partition is revoked. Every series has a pipeline label, and its name begins with "weir_".
// The file alerts.yml, beside this one, has alert rules for them.
package prom
