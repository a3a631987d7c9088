package resume

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestALoadAllocatesOnlyForNewKeys(t *testing.T) {
	c := newCache(&topicSession{Consumer: Consumer{Name: "job"}})
	key := recordKey("job", Key{Topic: "a-topic-whose-name-is-too-long-for-the-stack"})
	records := []*kgo.Record{{Key: []byte(key), Value: []byte("1")}, {Key: []byte(key), Value: []byte("2")}, {Key: []byte("other/t/0")}}
	require.Zero(t, testing.AllocsPerRun(10, func() { c.apply(records, true) }))
	value, _ := c.get(key)
	require.Equal(t, "2", string(value))
}
