package registry

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

// Config sets up a codec.
type Config struct {
	// Client holds the registry's address and login.
	Client *sr.Client
	// Schema is the text of the schema of the codec's type. Encoding needs it, and so does decoding Avro.
	Schema string
	// References lists the registered schemas that Schema uses.
	References []sr.SchemaReference
	// Subject is where Schema is registered, usually the topic's name and "-value". Encoding needs it.
	Subject string
	// Register has the first Encode register Schema. By default it must be registered already.
	Register bool
}

// A Format is one of the registry's types of schema, for [New].
type Format[T any] struct {
	Type sr.SchemaType
	// Reader returns the function that decodes what follows the id, in values written with a schema. That function's
	// errors are permanent. If Reader's own error is permanent, it is kept as the answer for the schema.
	Reader func(ctx context.Context, writer sr.Schema) (func(context.Context, []byte) (T, error), error)
	// Append appends what follows the id, marking its errors as a codec does. It must not change the bytes given.
	Append func(ctx context.Context, framed []byte, v T) ([]byte, error)
}

// New returns the codec of a format. It does no I/O.
func New[T any](c Config, f Format[T]) (codec.Codec[T], error) {
	switch {
	case c.Client == nil:
		return nil, errors.New("registry: the Client is nil; make one with sr.NewClient")
	case c.Subject != "" && c.Schema == "":
		return nil, fmt.Errorf("registry: the Subject is %q and the Schema is empty; give the text of the schema to write with", c.Subject)
	case c.Register && c.Subject == "":
		return nil, errors.New("registry: Register is set and the Subject is empty; name the subject")
	case f.Reader == nil || f.Append == nil:
		return nil, errors.New("registry: a function of the Format is nil")
	}
	return &framed[T]{config: c, format: f}, nil
}

const headerSize = 5

type framed[T any] struct {
	config  Config
	format  Format[T]
	readers sync.Map // of uint32 to *reader[T]; it holds only ids that the registry has
	header  atomic.Pointer[[]byte]
}

type reader[T any] struct {
	decode func(context.Context, []byte) (T, error)
	err    error
}

func (c *framed[T]) Decode(ctx context.Context, data []byte) (v T, err error) {
	if data == nil {
		return v, stream.Permanent(codec.ErrTombstone)
	}
	if len(data) < headerSize || data[0] != 0 || binary.BigEndian.Uint32(data[1:]) > math.MaxInt32 {
		return v, stream.Permanent(errors.New("registry: the value does not begin with a zero byte and a schema's id"))
	}
	id := binary.BigEndian.Uint32(data[1:])
	r, err := c.reader(ctx, id)
	if err == nil {
		v, err = r.decode(ctx, data[headerSize:])
		err = stream.Permanent(err)
	}
	if err != nil {
		return v, fmt.Errorf("registry: schema %d: %w", id, err)
	}
	return v, nil
}

// reader takes no lock around the request: callers that miss together each ask, under their own contexts.
func (c *framed[T]) reader(ctx context.Context, id uint32) (*reader[T], error) {
	if known, ok := c.readers.Load(id); ok {
		r := known.(*reader[T])
		return r, r.err
	}
	writer, err := c.config.Client.SchemaByID(ctx, int(id))
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok && refusal.ErrorCode == sr.ErrSchemaNotFound.Code {
		return nil, stream.Permanent(fmt.Errorf("the registry does not have it: %w", err))
	} else if err != nil {
		return nil, mark(err)
	}
	r := &reader[T]{}
	if writer.Type == c.format.Type {
		r.decode, r.err = c.format.Reader(ctx, writer)
	} else {
		r.err = stream.Permanent(fmt.Errorf("it is %v, not %v", writer.Type, c.format.Type))
	}
	if r.err == nil || stream.IsPermanent(r.err) {
		c.readers.Store(id, r)
	}
	return r, r.err
}

func (c *framed[T]) Encode(ctx context.Context, v T) ([]byte, error) {
	header := c.header.Load()
	if header == nil {
		id, err := c.ownID(ctx)
		if err != nil {
			return nil, fmt.Errorf("registry: subject %q: %w", c.config.Subject, err)
		}
		header = new(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)))
		c.header.Store(header)
	}
	return c.format.Append(ctx, slices.Clip(*header), v)
}

func (c *framed[T]) ownID(ctx context.Context) (int, error) {
	schema := sr.Schema{Schema: c.config.Schema, Type: c.format.Type, References: c.config.References}
	if c.config.Subject == "" {
		return 0, stream.Fatal(errors.New("encoding needs a Subject and a Schema; set them"))
	}
	if c.config.Register {
		id, err := c.config.Client.RegisterSchema(ctx, c.config.Subject, schema, -1, -1)
		return id, mark(err)
	}
	found, err := c.config.Client.LookupSchema(ctx, c.config.Subject, schema)
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok && sr.IsNotFoundError(refusal.ErrorCode) {
		err = fmt.Errorf("the Schema is not registered there; register it, or set Register: %w", err)
	}
	return found.ID, mark(err)
}

// Referenced returns the schemas that the references name, and those that they name in turn: each once, and after all
// that it uses. It marks its errors as a codec does.
func Referenced(ctx context.Context, client *sr.Client, references []sr.SchemaReference) (schemas []sr.Schema, err error) {
	seen := map[sr.SubjectVersion]bool{}
	var visit func([]sr.SchemaReference) error
	visit = func(references []sr.SchemaReference) error {
		for _, ref := range references {
			key := sr.SubjectVersion{Subject: ref.Subject, Version: ref.Version}
			if seen[key] {
				continue
			}
			seen[key] = true
			found, err := client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
			if err != nil {
				return fmt.Errorf("reference to subject %q version %d: %w", ref.Subject, ref.Version, mark(err))
			}
			if err := visit(found.References); err != nil {
				return err
			}
			schemas = append(schemas, found.Schema)
		}
		return nil
	}
	err = visit(references)
	return schemas, err
}

// mark makes a refusal fatal, and has an outage waited out. Neither is the record's fault.
func mark(err error) error {
	refusal, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return stream.Unavailable(err)
	}
	status := refusal.StatusCode
	err = fmt.Errorf("the registry answered %d: %w", status, err)
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return stream.Unavailable(err)
	}
	return stream.Fatal(err)
}
