// Package pgtest gives a test a PostgreSQL server of its own, on loopback.
package pgtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/internal/kafkatest"
)

// A Server is deleted with its test. Its methods fail the test on any error.
type Server struct {
	Addr string
	// Pool is connected straight to the server.
	Pool *pgxpool.Pool

	t        testing.TB
	bin, dir string
	settings []string
	process  *exec.Cmd
	exited   chan struct{}
}

// New starts a server with settings of the form "key=value", or skips the test if PostgreSQL is not installed.
func New(t testing.TB, settings ...string) *Server {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		t.Skip("needs PostgreSQL: apt-get install postgresql, or put its initdb on the PATH")
	}
	initdb, err := filepath.EvalSymlinks(found[len(found)-1])
	require.NoError(t, err)
	s := &Server{t: t, bin: filepath.Dir(initdb), settings: settings}
	s.dir, err = os.MkdirTemp("", "weir-postgres-") // the server's user cannot enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { s.Crash(); require.NoError(t, os.RemoveAll(s.dir)) })
	s.initialise()
	s.Addr = kafkatest.ClosedPort(t)
	s.Start()
	s.Pool = s.Connect(s.Addr)
	return s
}

var (
	password = rand.Text()
	// template is an archive of a new data folder, which is quicker to unpack than to make.
	template   []byte
	templateMu sync.Mutex
)

func (s *Server) initialise() {
	templateMu.Lock()
	defer templateMu.Unlock()
	if template != nil {
		unpack := s.command("tar", "-xf", "-")
		unpack.Stdin = bytes.NewReader(template)
		s.run(unpack)
		return
	}
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644))
	s.run(s.command(filepath.Join(s.bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "password", "--pwfile", "password",
		"-E", "UTF8", "--no-locale", "--no-sync"))
	template = s.run(s.command("tar", "-cf", "-", "data"))
}

// run returns a command's standard output.
func (s *Server) run(cmd *exec.Cmd) []byte {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s", &stderr)
	return out
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = s.dir
	require.NoError(s.t, confine(cmd))
	return cmd
}

// URL returns how to log in at an address, which is the server's or that of a proxy.
func (s *Server) URL(addr string) string {
	return "postgres://postgres:" + password + "@" + addr + "/postgres?sslmode=disable"
}

// Connect returns a pool that is closed with the test.
func (s *Server) Connect(addr string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), s.URL(addr))
	require.NoError(s.t, err)
	s.t.Cleanup(pool.Close)
	return pool
}

// Start starts the server again after Crash, and waits until it answers.
func (s *Server) Start() {
	host, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", "", "-c", "fsync=off"} // only the process ever crashes
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(s.t, err)
	defer log.Close() //nolint:errcheck // the child has its own
	process, exited := s.command(filepath.Join(s.bin, "postgres"), args...), make(chan struct{})
	process.Stderr = log
	require.NoError(s.t, process.Start())
	s.process, s.exited = process, exited
	go func() { _ = process.Wait(); close(exited) }()
	kafkatest.Eventually(s.t, "PostgreSQL answers", func() bool {
		if chans.Closed(exited) {
			text, _ := os.ReadFile(log.Name())
			require.FailNow(s.t, "PostgreSQL has exited", "%s", text)
		}
		conn, err := pgx.Connect(context.Background(), s.URL(s.Addr))
		return err == nil && conn.Close(context.Background()) == nil
	})
	if s.Pool != nil {
		s.Pool.Reset()
	}
}

// Crash stops the server with no checkpoint, so that it must recover at its next start.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT) // it may have exited
		<-s.exited
	}
}

// Exec runs statements.
func (s *Server) Exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.Pool.Exec(context.Background(), sql, args...)
	require.NoError(s.t, err)
}

// Value returns the one value that a query selects.
func Value[T any](s *Server, sql string, args ...any) (v T) {
	s.t.Helper()
	require.NoError(s.t, s.Pool.QueryRow(context.Background(), sql, args...).Scan(&v))
	return v
}
