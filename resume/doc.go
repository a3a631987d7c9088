// Package resume keeps positions outside a consumer group.
//
// A [Store] loads, saves and fences positions. Give one to source.Kafka, with a group or without, and it takes the
// place of the group's offsets. [Topic] is the store that keeps them in a compacted Kafka topic. Package postgres keeps
// them in a table, in the same transaction as your own writes. Package resumetest checks a store of your own.
//
// A source of your own keeps its positions, in any form, through [Checkpoints].
package resume
