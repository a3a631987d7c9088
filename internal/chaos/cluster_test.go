//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafkatest"
)

// settings add three replicas, quick failover and short sessions to kafkatest's broker.properties.
const settings = `
default.replication.factor=3
min.insync.replicas=2
offsets.topic.replication.factor=3
offsets.topic.num.partitions=6
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
transaction.state.log.num.partitions=6
share.coordinator.state.topic.replication.factor=3
share.coordinator.state.topic.min.isr=2
share.coordinator.state.topic.num.partitions=6
group.consumer.session.timeout.ms=4000
group.consumer.heartbeat.interval.ms=500
group.share.min.session.timeout.ms=2000
group.share.session.timeout.ms=4000
group.share.heartbeat.interval.ms=500
group.share.record.lock.duration.ms=5000
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=300
controller.quorum.fetch.timeout.ms=2000
controller.quorum.election.timeout.ms=1000
replica.lag.time.max.ms=5000
leader.imbalance.check.interval.seconds=5
`

// A cluster is three Apache Kafka nodes on loopback, each a child process that ends with the test.
type cluster struct {
	addrs     []string
	libs, dir string
	// crashing is held while a node is down or catching up: with two down, the cluster promises nothing.
	crashing sync.Mutex
	nodes    [3]*exec.Cmd
}

func startCluster(t *testing.T) *cluster {
	libs, err := exec.Command("../kafkatest/kafka.sh", "libs").Output()
	require.NoError(t, err)
	shared, err := os.ReadFile("../kafkatest/broker.properties")
	require.NoError(t, err)
	c := &cluster{libs: strings.TrimSpace(string(libs)) + "/*", dir: t.TempDir()}
	var controllers, voters []string
	for i := range c.nodes {
		c.addrs, controllers = append(c.addrs, kafkatest.ClosedPort(t)), append(controllers, kafkatest.ClosedPort(t))
		voters = append(voters, fmt.Sprintf("%d@%s", i, controllers[i]))
	}
	t.Cleanup(func() {
		for i := range c.nodes {
			c.kill(i)
		}
	})
	for i := range c.nodes {
		own := fmt.Sprintf("node.id=%d\ncontroller.quorum.voters=%s\nlisteners=PLAINTEXT://%s,CONTROLLER://%s\nadvertised.listeners=PLAINTEXT://%[3]s\nlog.dirs=%[5]s\n",
			i, strings.Join(voters, ","), c.addrs[i], controllers[i], c.path(i, "data"))
		require.NoError(t, os.WriteFile(c.path(i, "properties"), []byte(string(shared)+own+settings), 0o600))
		out, err := exec.Command("java", "-cp", c.libs, "kafka.tools.StorageTool", "format", "-t", "d2Vpci10ZXN0LWJyb2tlcg", "-c", c.path(i, "properties")).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	for i := range c.nodes {
		c.start(t, i)
	}
	require.Eventually(t, c.whole(kafkatest.At(t, c.addrs...)), 3*time.Minute, 200*time.Millisecond, "the cluster did not start")
	return c
}

func (c *cluster) path(node int, name string) string {
	return filepath.Join(c.dir, fmt.Sprint(node, ".", name))
}

func (c *cluster) start(t *testing.T, node int) {
	log, err := os.OpenFile(c.path(node, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close() //nolint:errcheck // the child has its own
	// Without the optimising compiler, a node that has just started leaves some CPU to the others.
	cmd := exec.Command("java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", c.libs, "kafka.Kafka", c.path(node, "properties"))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	c.nodes[node] = cmd
}

func (c *cluster) kill(node int) {
	if cmd := c.nodes[node]; cmd != nil {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
		c.nodes[node] = nil
	}
}

// whole returns the condition that all three nodes are up, and in sync for every partition.
func (c *cluster) whole(k *kafkatest.Cluster) func() bool {
	return func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, k.Client)
		if err != nil || len(resp.Brokers) < len(c.nodes) {
			return false
		}
		for _, t := range resp.Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(p.Replicas) }) {
				return false
			}
		}
		return true
	}
}
