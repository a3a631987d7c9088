package kafkatest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// A Secure cluster is the broker of kafka.sh, with its secured ports.
type Secure struct {
	*Cluster
	// SASLAddr takes SCRAM over TLS, and MutualAddr takes a client certificate.
	SASLAddr, MutualAddr string
	// Trust accepts the broker's certificate. Mutual also has the certificate of [CertificateUser].
	Trust, Mutual *tls.Config
}

// CertificateUser is the user that a [Secure] cluster's client certificate names.
const CertificateUser = "CN=client"

// Secured returns the broker of kafka.sh, or skips the test.
func Secured(t testing.TB) *Secure {
	c, dir := Real(t), os.Getenv("WEIR_KAFKA_CERTS")
	if dir == "" {
		t.Skip("needs WEIR_KAFKA_CERTS, which kafka.sh sets")
	}
	host, text, err := net.SplitHostPort(c.Addrs[0])
	require.NoError(t, err)
	port, err := strconv.Atoi(text)
	require.NoError(t, err)
	broker, err := os.ReadFile(filepath.Join(dir, "broker.crt"))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(broker))
	client, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.crt"), filepath.Join(dir, "client.key"))
	require.NoError(t, err)
	return &Secure{
		Cluster:  c,
		SASLAddr: net.JoinHostPort(host, strconv.Itoa(port+1)), MutualAddr: net.JoinHostPort(host, strconv.Itoa(port+2)),
		Trust: &tls.Config{RootCAs: roots}, Mutual: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}},
	}
}

// Login returns the options to log in with SCRAM.
func (s *Secure) Login(user, password string) []kgo.Opt {
	broker, roots := s.SASLAddr, s.Trust.RootCAs
	conn := []kgo.Opt{
		kgo.SeedBrokers(broker),
		kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()),
	}
	return conn
}

// User makes a user with no rights, and returns its name and the options to log in.
func (s *Secure) User() (name string, conn []kgo.Opt) {
	name, password := Name(), Name()
	_, err := s.Admin.AlterUserSCRAMs(s.Context(), nil, []kadm.UpsertSCRAM{{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		_, _ = s.Admin.AlterUserSCRAMs(s.Context(), []kadm.DeleteSCRAM{{User: name, Mechanism: kadm.ScramSha256}}, nil) // to keep the broker small
	})
	conn = s.Login(name, password)
	client := s.NewClient(conn...)
	Eventually(s.t, "the user can log in", func() bool { return client.Ping(s.Context()) == nil })
	return name, conn
}

// Allow lets the user do one thing to the topics and groups with the names.
func (s *Secure) Allow(user string, op kmsg.ACLOperation, names ...string) {
	s.Grant(user, kadm.NewACLs().Topics(names...).Groups(names...).Operations(op))
}

// Grant gives the user the operations on the resources, which are named in full.
func (s *Secure) Grant(user string, rights *kadm.ACLBuilder) {
	acls := rights.Allow("User:" + user).AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral)
	created, err := s.Admin.CreateACLs(s.Context(), acls)
	for _, acl := range created {
		err = errors.Join(err, acl.Err)
	}
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _, _ = s.Admin.DeleteACLs(s.Context(), acls) }) // to keep the broker small
	Eventually(s.t, "the rights are in force", func() bool {
		described, err := s.Admin.DescribeACLs(s.Context(), acls)
		found := 0
		for _, filter := range described {
			found += len(filter.Described)
		}
		return err == nil && found == len(created)
	})
}
