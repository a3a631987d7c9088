// Package ack keeps count of which records are done.
//
// A [Handle] travels with each value and is settled once: acked, nacked or released. Handles [Handle.Fork] when a
// value becomes several and [Join] when several become one, so a source record settles after everything made from it.
// Each handle belongs to an [Epoch], one period of ownership; once that has ended, settling changes nothing.
//
// A [Tracker] issues the handles of one partition and turns their outcomes, in any order, into a [Position]: the
// offset to commit, and the ranges above it that are already done. [Position.GapMap] writes those ranges as text that
// fits a commit's metadata.
//
// Pipelines use this package through package stream. Import it to write a source of your own.
package ack
