//go:build unix

package postgres_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/internal/pgtest"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

const asWorker = "WEIR_TEST_WORKER"

type settings struct {
	Brokers                          []string
	Database, Topic, Group, Protocol string
}

// work is a child process that counts. It prints a dot for each batch. After SIGUSR1 it freezes inside a transaction.
func work(text string) {
	var s settings
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		log.Fatal(err)
	}
	freeze, thaw := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(freeze, syscall.SIGUSR1)
	signal.Notify(thaw, syscall.SIGCONT)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, s.Database)
	if err != nil {
		log.Fatal(err)
	}
	conn := []kgo.Opt{kgo.SeedBrokers(s.Brokers...), kgo.SessionTimeout(3 * time.Second), kgo.HeartbeatInterval(200 * time.Millisecond)}
	if s.Protocol == "consumer" {
		conn = append(conn, kgo.ServerSideBalancer())
	}
	records := stream.MapByKey(source.Kafka(source.Config{Conn: conn, Group: s.Group, Topics: []string{s.Topic}}), 32, source.Key,
		func(_ context.Context, r *kgo.Record) (*kgo.Record, error) { // out of order, so that commits have gaps
			time.Sleep(rand.N(5 * time.Millisecond))
			return r, nil
		})
	err = stream.To(records, postgres.Sink(pool, func(ctx context.Context, tx pgx.Tx, batch []*kgo.Record) error {
		err := count(ctx, tx, batch)
		if fmt.Print("."); err == nil && len(freeze) > 0 {
			<-freeze
			fmt.Println("frozen")
			err = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			<-thaw
		}
		return err
	})).Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
}

type worker struct {
	*exec.Cmd
	t   *testing.T
	log *os.File
}

func (s *scene) worker(protocol string) *worker {
	text, err := json.Marshal(settings{s.Addrs, s.db.URL(s.db.Addr), s.topic, s.Group, protocol})
	require.NoError(s.t, err)
	w := &worker{Cmd: exec.Command(os.Args[0]), t: s.t}
	w.log, err = os.Create(filepath.Join(s.t.TempDir(), "log"))
	require.NoError(s.t, err)
	w.Env, w.Stdout, w.Stderr = append(os.Environ(), asWorker+"="+string(text)), w.log, w.log
	require.NoError(s.t, w.Start())
	s.t.Cleanup(func() {
		if w.kill(); s.t.Failed() {
			s.t.Log(w.output())
		}
		require.NoError(s.t, w.log.Close())
	})
	return w
}

func (w *worker) output() string {
	text, err := os.ReadFile(w.log.Name())
	require.NoError(w.t, err)
	return string(text)
}

func (w *worker) signal(signal os.Signal) { require.NoError(w.t, w.Process.Signal(signal)) }

func (w *worker) kill() { _, _ = w.Process.Kill(), w.Wait() } // it may have exited

func (w *worker) stop() {
	w.signal(syscall.SIGTERM)
	require.NoError(w.t, w.Wait())
}

func (w *worker) awaitBatches() {
	before := strings.Count(w.output(), "...")
	kafkatest.Eventually(w.t, "the worker writes", func() bool { return strings.Count(w.output(), "...") > before+1 })
}

// trickle keeps writing to 4 partitions, for at most 5 minutes, until stop is called.
func (s *scene) trickle() (stop func()) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			assert.NoError(s.t, s.Client.ProduceSync(context.Background(), kafkatest.Numbered(s.topic, rand.Int32N(4), 10, 10)...).FirstErr())
		}
	})
	stop = func() { cancel(); writer.Wait() }
	s.t.Cleanup(stop)
	return stop
}

// awaitCatchUp waits until all that has been written so far is counted.
func (s *scene) awaitCatchUp() {
	s.t.Helper()
	for partition, end := range s.Ends(s.topic) {
		kafkatest.Eventually(s.t, "the positions catch up", func() bool { return s.positions()[partition] >= end })
	}
}

func TestCountersAreExactThroughKillsZombiesAndADatabaseCrash(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			kafkatest.Real(t)
			s := newScene(t, 4, 10)
			s.Name, s.Group = "", kafkatest.Name()
			stop := s.trickle()
			workers := [2]*worker{s.worker(protocol), s.worker(protocol)}
			for i, fault := range []string{"kill", "zombie", "stop", "database", "kill", "zombie"} {
				workers[0].awaitBatches()
				workers[1].awaitBatches()
				time.Sleep(rand.N(100 * time.Millisecond)) // to any point of a transaction
				switch victim := workers[(i+i/4)%2]; fault {
				case "database":
					s.db.Crash()
					s.db.Start()
				case "zombie":
					s.outlive(victim)
				default:
					map[string]func(){"kill": victim.kill, "stop": victim.stop}[fault]()
					workers[(i+i/4)%2] = s.worker(protocol)
				}
				s.awaitCatchUp()
			}
			stop()
			s.awaitCatchUp()
			s.AwaitNoLag(s.Group, s.topic)
			workers[0].stop()
			workers[1].stop()
			s.requireExact()
			t.Logf("%d records", s.total())
		})
	}
}

// outlive freezes a worker with the counters locked, until the other has taken its partitions and gone on.
func (s *scene) outlive(zombie *worker) {
	before := strings.Count(zombie.output(), "frozen")
	zombie.signal(syscall.SIGUSR1)
	kafkatest.Eventually(s.t, "it is frozen", func() bool { return strings.Count(zombie.output(), "frozen") > before })
	kafkatest.Eventually(s.t, "the other owns all", func() bool {
		return pgtest.Value[int](s.db, `SELECT count(DISTINCT owner) FROM weir_positions`) == 1
	})
	s.awaitCatchUp()
	zombie.signal(syscall.SIGCONT)
}
