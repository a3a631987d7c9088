package resume

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/stream"
)

// A position's record has the key "NAME/TOPIC/PARTITION", each part escaped as in a URL's path, and a JSON value. A
// claim, which fences, has that key followed by "#owner", or "NAME/#owner" for the consumer as a whole.
const (
	formatVersion = 1
	claimSuffix   = "#owner"
)

type positionValue struct {
	Version int `json:"v"`
	Position
}

type claimValue struct {
	Version int    `json:"v"`
	Owner   string `json:"owner"`
}

func keyPrefix(name string) string { return url.PathEscape(name) + "/" }

func recordKey(name string, k Key) string {
	return keyPrefix(name) + url.PathEscape(k.Topic) + "/" + strconv.Itoa(int(k.Partition))
}

func newRecord[V positionValue | claimValue](topic, key string, value V) *kgo.Record {
	text, _ := json.Marshal(value) // neither type can fail
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: text}
}

func decodePosition(topic, key string, text []byte) (Position, error) {
	var v positionValue
	v.Offset, v.LeaderEpoch = -1, -1
	err := json.Unmarshal(text, &v)
	if err == nil && v.Version != formatVersion {
		err = fmt.Errorf("it is of version %d, and this release reads %d", v.Version, formatVersion)
	} else if err == nil && v.Offset < 0 {
		err = errors.New("its offset is missing or negative")
	}
	if err != nil {
		return Position{}, stream.Permanent(fmt.Errorf(
			"resume: the record with key %q in topic %q is unreadable; replace it, or reset it with a tombstone: %w", key, topic, err))
	}
	return v.Position, nil
}
