package resume

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/stream"
)

const golden = `{"v":1,"offset":42,"gaps":"map","leaderEpoch":3,"topicId":"q1Sh-9_ISia_zwGINzRvyQ","opaque":"AP8="}`

func TestFormat1(t *testing.T) {
	position := Position{Offset: 42, Gaps: "map", LeaderEpoch: 3, TopicID: "q1Sh-9_ISia_zwGINzRvyQ", Opaque: []byte{0, 255}}
	key, claims := Key{Topic: "logs/a #1", Partition: 7}, newClaims(&topicSession{Consumer: Consumer{Name: "my job"}})
	r := newRecord("t", recordKey("my job", key), positionValue{formatVersion, position})
	claim := newRecord("t", claims.keyOf(key), claimValue{formatVersion, "X"})
	require.Equal(t,
		[]string{"my%20job/logs%2Fa%20%231/7", golden, "my%20job/logs%2Fa%20%231/7#owner", `{"v":1,"owner":"X"}`, "my%20job/#owner"},
		[]string{string(r.Key), string(r.Value), string(claim.Key), string(claim.Value), claims.wholeKey()})
	read, err := decodePosition("t", "k", []byte(golden))
	require.NoError(t, err)
	require.Equal(t, position, read)
}

func TestADamagedValueIsNeverAPosition(t *testing.T) {
	for _, text := range []string{"", "null", "42", "{}", `{"v":1}`, `{"offset":1}`, `{"v":1,"offset":null}`, `{"v":1,"offset":1.5}`, golden[:40]} {
		_, err := decodePosition("t", "k", []byte(text))
		require.True(t, stream.IsPermanent(err), "%q", text)
	}
}

func FuzzDecodePosition(f *testing.F) {
	for _, seed := range []string{golden, `{"v":1,"offset":0}`, `{"v":2}`, `{"v":1,"offset":1,"opaque":""}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		position, err := decodePosition("t", "k", text)
		if err != nil {
			require.True(t, stream.IsPermanent(err))
			return
		}
		require.GreaterOrEqual(t, position.Offset, int64(0))
		again, err := decodePosition("t", "k", newRecord("t", "k", positionValue{formatVersion, position}).Value)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%+v", position), fmt.Sprintf("%+v", again))
	})
}

func TestTheCacheKeepsOnlyTheConsumersLiveKeys(t *testing.T) {
	c := newCache(&topicSession{Consumer: Consumer{Name: "job"}})
	fetch := []byte(strings.Repeat("x", 10))
	for i := range 1000 {
		dead := fmt.Appendf(nil, "job/dead/%d", i)
		c.apply([]*kgo.Record{
			{Key: []byte("job/live/0"), Value: fetch}, {Key: dead, Value: fetch}, {Key: dead},
			{Key: fmt.Appendf(nil, "other/t/%d", i), Value: fetch}, {Key: fmt.Appendf(nil, "job/t/%d#owner", i), Value: fetch},
		}, true)
	}
	clear(fetch)
	require.Len(t, c.entries, 1)
	value, _ := c.get("job/live/0")
	require.Equal(t, "xxxxxxxxxx", string(value), "a copy, which pins no fetch")
}
