// Postgres loads orders into a table exactly once: rows and positions are committed together. It runs twice here, and
// the second run adds nothing. It works in a schema of its own, which it drops afterwards.
//
//	go run ./examples/postgres -database postgres://localhost/postgres [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/examples/internal/demo"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

var database = flag.String("database", "", "PostgreSQL's `URL`")

func main() { demo.Main(run, "orders") }

func load(ctx context.Context, kafka *demo.Kafka, pool *pgxpool.Pool, schema string) error {
	records := source.Kafka(source.Config{Conn: kafka.Conn, Group: kafka.Group, Topics: []string{kafka.Topic("orders")}, UntilEnd: true})
	orders := source.Decode(records, codec.JSON[demo.Order]())
	paid := stream.Filter(orders, func(o demo.Order) bool { return o.Cents > 0 })
	table := postgres.Sink(pool, func(ctx context.Context, tx pgx.Tx, batch []demo.Order) error {
		rows := pgx.CopyFromSlice(len(batch), func(i int) ([]any, error) {
			return []any{batch[i].ID, batch[i].CustomerID, batch[i].Cents}, nil
		})
		_, err := tx.CopyFrom(ctx, pgx.Identifier{schema, "orders"}, []string{"id", "customer", "cents"}, rows)
		return err
	}, postgres.Table(schema, "positions"))
	return stream.To(paid, table).Run(ctx)
}

func run(ctx context.Context, kafka *demo.Kafka) (err error) {
	if *database == "" {
		return errors.New("this example needs PostgreSQL; give its URL with -database")
	}
	pool, err := pgxpool.New(ctx, *database)
	if err != nil {
		return err
	}
	defer pool.Close()
	schema := pgx.Identifier{kafka.Group}.Sanitize()
	if _, err := pool.Exec(ctx, `CREATE SCHEMA `+schema+` CREATE TABLE orders (id integer, customer text, cents integer)`); err != nil {
		return err
	}
	defer func() {
		_, dropErr := pool.Exec(context.WithoutCancel(ctx), `DROP SCHEMA `+schema+` CASCADE`)
		err = errors.Join(err, dropErr)
	}()
	if err := kafka.PlaceOrders(ctx, 1000); err != nil {
		return err
	}
	for range 2 {
		if err := load(ctx, kafka, pool, kafka.Group); err != nil {
			return err
		}
		var rows int
		if err := pool.QueryRow(ctx, `SELECT count(*) FROM `+schema+`.orders`).Scan(&rows); err != nil {
			return err
		}
		fmt.Println("the table has", rows, "rows")
	}
	return kafka.Report(ctx)
}
