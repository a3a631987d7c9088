// Package postgres keeps positions in a PostgreSQL table, and writes a stream to the database exactly once.
//
// [Sink] gives your function a transaction and a batch of values, and writes the source's positions in that same
// transaction. The source seeks to them on assignment, and a fence on each partition fails the write of an instance
// that has been replaced. [Store] keeps only the positions, for any other sink.
//
// The table is created if it is missing. Deleting a row resets its position.
package postgres
