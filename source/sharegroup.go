package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
)

// The settings of a share group.
const (
	startSetting      = "share.auto.offset.reset"
	isolationSetting  = "share.isolation.level"
	limitSetting      = "share.delivery.count.limit"
	renewSetting      = "share.renew.acknowledge.enable"
	deadLetterSetting = "errors.deadletterqueue.topic.name"
)

const (
	// lowestLimit is the lowest delivery limit that a broker allows.
	lowestLimit = 2
	// setupLimit is how long the cluster gets for each question about the group at start.
	setupLimit = 10 * time.Second
)

// The terms are what a group's settings were at the start of the run.
type terms struct {
	deliveries int
	renews     bool
	isolation  int8
}

func (t terms) isLast(r *kgo.Record) bool { return int(r.DeliveryCount()) >= t.deliveries }

// persistInSetup tries until the cluster answers or refuses, or the setup limit has passed.
func persistInSetup(ctx context.Context, try func(context.Context) error) error {
	return kafka.Persist(ctx, setupLimit, kafka.Refused, try)
}

// survey checks what a member would answer with silence, and sets the group up before its first fetch.
func (q *queue) survey(ctx context.Context, client *kgo.Client) error {
	if err := checkShareSupport(ctx, client); err != nil {
		return err
	}
	topics, err := kafka.Describe(ctx, client, q.Topics...)
	if err != nil {
		return err
	}
	q.notePartitions(topics)
	kind, err := groupKind(ctx, client, q.Group)
	if err != nil {
		return err
	}
	if kind != "" && kind != "share" {
		return fmt.Errorf("the Group is %q, which is the name of a consumer group (of type %s); give the share group a name of its own", q.Group, kind)
	}
	settings, err := q.setUp(ctx, client, kind == "")
	if err != nil {
		return err
	}
	q.adopt(settings)
	return nil
}

func checkShareSupport(ctx context.Context, client *kgo.Client) error {
	var resp *kmsg.ApiVersionsResponse
	err := persistInSetup(ctx, func(ctx context.Context) (err error) {
		req := kmsg.NewPtrApiVersionsRequest()
		req.ClientSoftwareName, req.ClientSoftwareVersion = "weir", "1"
		resp, err = req.RequestWith(ctx, client)
		return err
	})
	if err != nil {
		return fmt.Errorf("asking what the brokers support: %w", err)
	}
	// Version 2 brought renewals, and fetches of an exact size.
	if !slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return kmsg.Key(k.ApiKey) == kmsg.ShareFetch && k.MaxVersion >= 2
	}) {
		return errors.New("the brokers have no share groups, or only their preview; use Kafka 4.2 or later, or source.Kafka")
	}
	const feature = "share.version"
	known := slices.ContainsFunc(resp.SupportedFeatures, func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.Name == feature })
	if known && !slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == feature && f.MaxVersionLevel > 0
	}) {
		return errors.New("the cluster has share groups turned off; have an operator raise its feature share.version to 1 or more")
	}
	return nil
}

// groupKind returns the type of the group of that name, or "" if there is none.
func groupKind(ctx context.Context, client *kgo.Client, group string) (kind string, err error) {
	err = persistInSetup(ctx, func(ctx context.Context) error {
		resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, client)
		if resp == nil {
			return err
		}
		for _, g := range resp.Groups {
			if g.Group == group {
				kind = strings.ToLower(g.GroupType)
				return nil
			}
		}
		return cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
	})
	if err != nil {
		return "", fmt.Errorf("looking for group %q: %w", group, err)
	}
	return kind, nil
}

// groupSettings are a group's effective values, and which of them someone has set.
type groupSettings struct {
	values map[string]string
	chosen map[string]bool
}

// setUp makes the settings that nobody has made, and returns all that it can read. A new group must not begin without
// them: its first fetch would fix its start at the end of the log for good.
func (q *queue) setUp(ctx context.Context, client *kgo.Client, isNew bool) (settings groupSettings, err error) {
	err = persistInSetup(ctx, func(ctx context.Context) (err error) {
		settings, err = readSettings(ctx, client, q.Group)
		return err
	})
	wanted := q.wantedSettings()
	maps.DeleteFunc(wanted, func(name, _ string) bool { return settings.chosen[name] || q.KeepGroupSettings })
	if err == nil && len(wanted) > 0 {
		err = persistInSetup(ctx, func(ctx context.Context) error { return writeSettings(ctx, client, q.Group, wanted) })
		if err == nil {
			maps.Copy(settings.values, wanted)
		}
	}
	var needed []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		needed = append(needed, name+"="+wanted[name])
	}
	switch {
	case err == nil:
	case !kafka.Refused(err):
		return settings, fmt.Errorf("setting up group %q: %w", q.Group, err)
	case len(needed) > 0 && isNew:
		return settings, fmt.Errorf("the new share group %q needs the settings %s before its first fetch; allow AlterConfigs on the group, "+
			"or have an operator make them and set KeepGroupSettings: %w", q.Group, strings.Join(needed, " and "), err)
	case len(needed) > 0:
		q.host.Log.Warn("cannot check or make the group's settings", "group", q.Group, "settings", needed, "error", err)
	}
	return settings, nil
}

func (q *queue) wantedSettings() map[string]string {
	wanted := map[string]string{startSetting: "earliest", isolationSetting: "read_committed"}
	if q.Start.latest {
		wanted[startSetting] = "latest"
	}
	if kafka.Setting[int8](q.settings, "FetchIsolationLevel") == 0 {
		wanted[isolationSetting] = "read_uncommitted"
	}
	return wanted
}

// adopt takes the run's terms from the group's settings, and logs those that may surprise.
func (q *queue) adopt(settings groupSettings) {
	log := q.host.Log.With("group", q.Group)
	read, _ := strconv.Atoi(settings.values[limitSetting])
	q.terms = terms{deliveries: cmp.Or(read, q.DeliveryLimit, lowestLimit), renews: settings.values[renewSetting] != "false"}
	if q.DeliveryLimit > 0 {
		q.terms.deliveries = min(q.terms.deliveries, q.DeliveryLimit)
	}
	if settings.values[isolationSetting] == "read_committed" {
		q.terms.isolation = 1
	}
	if read == 0 && q.DeliveryLimit == 0 {
		log.Warn("cannot read the group's delivery limit, so the lowest is assumed; set DeliveryLimit", "setting", limitSetting, "assumed", lowestLimit)
	}
	if !q.terms.renews {
		log.Warn("the group forbids renewals, so a record that takes longer than its lock runs twice", "setting", renewSetting)
	}
	if topic := settings.values[deadLetterSetting]; topic != "" {
		log.Info("the broker writes a dead letter of its own for each rejected record", "setting", deadLetterSetting, "topic", topic)
	}
	for name, want := range q.wantedSettings() {
		if value := settings.values[name]; value != "" && value != want {
			log.Info("the group has a setting of its own", "setting", name, "value", value)
		}
	}
}

func readSettings(ctx context.Context, from kmsg.Requestor, group string) (groupSettings, error) {
	settings := groupSettings{map[string]string{}, map[string]bool{}}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}
	resp, err := req.RequestWith(ctx, from)
	if err != nil {
		return settings, err
	}
	for _, resource := range resp.Resources {
		err = cmp.Or(err, kerr.ErrorForCode(resource.ErrorCode))
		for _, c := range resource.Configs {
			if c.Value != nil {
				settings.values[c.Name], settings.chosen[c.Name] = *c.Value, c.Source == kmsg.ConfigSourceGroupConfig
			}
		}
	}
	return settings, err
}

// writeSettings fails unless every broker that answers has the settings: each partition's leader goes by its own copy.
func writeSettings(ctx context.Context, client *kgo.Client, group string, values map[string]string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for name, value := range values {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, answer := range resp.Resources {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return err
		}
	}
	for _, broker := range client.DiscoveredBrokers() {
		asking, cancel := context.WithTimeout(ctx, answerLimit)
		settings, err := readSettings(asking, broker, group)
		cancel()
		for name := range values {
			if err == nil && !settings.chosen[name] {
				return fmt.Errorf("the setting %s has not reached every broker", name)
			}
		}
	}
	return nil
}
