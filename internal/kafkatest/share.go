package kafkatest

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// NewShare is like [New], and also returns a share group with a limit of five deliveries and locks of that length.
func NewShare(t testing.TB, lock time.Duration) (c *Cluster, group string) {
	millis := fmt.Sprint(lock.Milliseconds())
	if os.Getenv("WEIR_KAFKA") != "" {
		c = Real(t)
	} else { // kfake goes by the broker's settings, not the group's
		c = Fake(t, kfake.BrokerConfigs(map[string]string{
			"group.share.heartbeat.interval.ms": "100", "group.share.record.lock.duration.ms": millis, "share.record.lock.sweep.interval.ms": "100",
		}))
	}
	return c, c.ShareGroup("share.record.lock.duration.ms=" + millis)
}

// ShareGroup returns a new name for a share group that is quick to join, with settings of the form "key=value".
func (c *Cluster) ShareGroup(settings ...string) string {
	group := Name()
	settings = append(settings, "share.delivery.count.limit=5")
	if os.Getenv("WEIR_KAFKA") != "" && c.Fake == nil {
		settings = append(settings, "share.heartbeat.interval.ms=200", "share.assignment.interval.ms=0")
	}
	c.SetGroup(group, settings...)
	return group
}

// SetGroup changes a group's settings, and waits until they are in force.
func (c *Cluster) SetGroup(group string, settings ...string) {
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
		}}
		resp, err := req.RequestWith(c.Context(), c.Client)
		require.NoError(c.t, err)
		require.NoError(c.t, kerr.ErrorForCode(resp.Resources[0].ErrorCode), setting)
		Eventually(c.t, "the group has "+setting, func() bool { return c.GroupSettings(group)[key] == value })
	}
}

// GroupSettings returns the settings that have been made for a group.
func (c *Cluster) GroupSettings(group string) map[string]string {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}
	resp, err := req.RequestWith(c.Context(), c.Client)
	require.NoError(c.t, err)
	settings := map[string]string{}
	for _, config := range resp.Resources[0].Configs {
		if config.Source == kmsg.ConfigSourceGroupConfig {
			settings[config.Name] = *config.Value
		}
	}
	return settings
}

// AwaitNoShareLag waits until the share group is done with every record of the topic.
func (c *Cluster) AwaitNoShareLag(group, topic string) {
	c.t.Helper()
	Eventually(c.t, "the share group has no lag", func() bool {
		behind := c.Ends(topic)
		described, err := c.Admin.DescribeShareGroupOffsets(c.Context(), group)
		for partition, o := range described[group].Offsets[topic] {
			if o.Lag == 0 || behind[partition] == 0 {
				delete(behind, partition)
			}
		}
		return err == nil && len(behind) == 0
	})
}

// An AckTap notes the share acknowledgements that clients send. The zero value is ready.
type AckTap struct{ sent Journal[sentAck] }

type sentAck struct {
	offset int64
	status kgo.AckStatus
}

// Dialer returns the option that has a client's requests noted.
func (tap *AckTap) Dialer() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return tapped{conn, tap}, nil
	})
}

// Sent returns the statuses that were sent for an offset of any partition, in order.
func (tap *AckTap) Sent(offset int64) (statuses []kgo.AckStatus) {
	for _, a := range tap.sent.All() {
		if a.offset == offset {
			statuses = append(statuses, a.status)
		}
	}
	return statuses
}

func (tap *AckTap) note(first, last int64, types []int8) {
	for offset := first; offset <= last; offset++ {
		tap.sent.Add(sentAck{offset, kgo.AckStatus(types[int(offset-first)%len(types)])})
	}
}

type tapped struct {
	net.Conn
	tap *AckTap
}

// Write takes one whole request, as franz-go writes them.
func (c tapped) Write(frame []byte) (int, error) {
	key, version := kmsg.Key(binary.BigEndian.Uint16(frame[4:])), int16(binary.BigEndian.Uint16(frame[6:]))
	body := func() []byte { return frame[14+binary.BigEndian.Uint16(frame[12:])+1:] } // after the client id and no tags
	fetch, acknowledge := kmsg.ShareFetchRequest{Version: version}, kmsg.ShareAcknowledgeRequest{Version: version}
	if key == kmsg.ShareFetch && fetch.ReadFrom(body()) == nil {
		for _, t := range fetch.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					c.tap.note(b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	} else if key == kmsg.ShareAcknowledge && acknowledge.ReadFrom(body()) == nil {
		for _, t := range acknowledge.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					c.tap.note(b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	}
	return c.Conn.Write(frame)
}
