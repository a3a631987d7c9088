// Package registrytest gives the codecs' tests a schema registry, and Confluent's Python client to compare with.
package registrytest

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// A Registry is a fake on loopback, with a client. Its methods fail the test on any error.
type Registry struct {
	*srfake.Registry
	Client *sr.Client
	t      testing.TB
}

// New starts a registry that is closed with the test.
func New(t testing.TB, opts ...srfake.Option) *Registry {
	fake := srfake.New(opts...)
	t.Cleanup(fake.Close)
	client, err := sr.NewClient(sr.URLs(fake.URL()))
	require.NoError(t, err)
	return &Registry{fake, client, t}
}

// Add registers a schema, and returns the framing of values written with it.
func (r *Registry) Add(subject string, schema sr.Schema) string {
	id, _, err := r.RegisterSchema(subject, schema)
	require.NoError(r.t, err)
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)))
}

// Refuse answers with the status each request that the function picks.
func (r *Registry) Refuse(status int, when func(*http.Request) bool) {
	r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		refused := when(req)
		if refused {
			w.WriteHeader(status)
		}
		return refused
	})
}

//go:embed peer.py
var peer string

// Debian's Python packages are for this interpreter, which need not be the first on the path.
const python = "/usr/bin/python3"

// Peer runs Confluent's Python client, or skips the test. The action is "encode", which turns JSON into a framed value
// for the topic "peer", or "decode", the reverse. The format is "avro", "json" or "protobuf".
func (r *Registry) Peer(action, format, schema string, input []byte) []byte {
	if exec.Command(python, "-c", "import avro, confluent_kafka, google.protobuf, jsonschema, requests").Run() != nil {
		r.t.Skip("needs Debian's python3-confluent-kafka, python3-avro, python3-protobuf, python3-jsonschema and python3-requests")
	}
	cmd := exec.CommandContext(r.t.Context(), python, "-c", peer, r.URL(), action, format, schema)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	require.NoError(r.t, err, stderr.String())
	return output
}
