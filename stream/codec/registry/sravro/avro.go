package sravro

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
	"github.com/weir/weir/stream/codec/registry"
)

// New returns the codec for a type whose fields have `avro` tags. It writes with c.Schema, and resolves each writer's
// schema to it by Avro's rules: defaults fill new fields, dropped ones are skipped, aliases match and numbers widen.
func New[T any](c registry.Config) (codec.Codec[T], error) {
	if c.Schema == "" {
		return nil, errors.New("sravro: the Schema is empty; give the text of the type's schema, as from avro.SchemaFor")
	}
	f := &format[T]{config: c}
	if len(c.References) == 0 { // it needs no I/O, so it can be checked now
		if _, err := f.own(context.Background()); err != nil {
			return nil, err
		}
	}
	return registry.New(c, registry.Format[T]{Type: sr.TypeAvro, Reader: f.reader, Append: f.append})
}

type format[T any] struct {
	config registry.Config
	parsed atomic.Pointer[avro.Schema]
}

// own returns the schema of T.
func (f *format[T]) own(ctx context.Context) (*avro.Schema, error) {
	if schema := f.parsed.Load(); schema != nil {
		return schema, nil
	}
	used, err := registry.Referenced(ctx, f.config.Client, f.config.References)
	if err != nil {
		return nil, err
	}
	schema, err := parse(used, f.config.Schema)
	if err == nil {
		err = fits[T](schema)
	}
	if err != nil {
		return nil, stream.Fatal(fmt.Errorf("sravro: the Schema: %w", err))
	}
	f.parsed.Store(schema)
	return schema, nil
}

func parse(used []sr.Schema, text string) (*avro.Schema, error) {
	var names avro.SchemaCache
	for _, schema := range used {
		if _, err := names.Parse(schema.Schema); err != nil {
			return nil, err
		}
	}
	return names.Parse(text)
}

// fits refuses a type that lacks a field of the schema, which would otherwise pass for a fault of every record. Zeros
// spell the simplest value of a schema. Other errors are let be, since a field's type may reject just that value.
func fits[T any](schema *avro.Schema) error {
	if string(schema.Canonical()) == `"bytes"` {
		return errors.New("other clients frame a schema of bare bytes with no length; put the bytes in a record")
	}
	zeros := make([]byte, 1<<16)
	_, strict := schema.Decode(zeros, new(T))
	if _, lenient := schema.Decode(zeros, new(T), avro.SkipUnknown()); lenient == nil {
		return strict
	}
	return nil
}

func (f *format[T]) reader(ctx context.Context, writer sr.Schema) (func(context.Context, []byte) (T, error), error) {
	own, err := f.own(ctx)
	if err != nil {
		return nil, err
	}
	used, err := registry.Referenced(ctx, f.config.Client, writer.References)
	if err != nil {
		return nil, err
	}
	schema, err := parse(used, writer.Schema)
	if err == nil {
		schema, err = avro.Resolve(schema, own)
	}
	if err != nil {
		return nil, stream.Permanent(err)
	}
	return func(_ context.Context, data []byte) (v T, err error) {
		rest, err := schema.Decode(data, &v)
		if err == nil && len(rest) > 0 {
			err = fmt.Errorf("%d more bytes follow the value", len(rest))
		}
		return v, err
	}, nil
}

func (f *format[T]) append(ctx context.Context, framed []byte, v T) ([]byte, error) {
	own, err := f.own(ctx)
	if err != nil {
		return nil, err
	}
	framed, err = own.AppendEncode(framed, &v)
	return framed, stream.Permanent(err)
}
