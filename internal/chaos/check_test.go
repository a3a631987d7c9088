package chaos

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

// parse makes a record of each word: its first letter is the key, and what follows a dot is the copy.
func parse(words string) (records []*kgo.Record) {
	for word := range strings.FieldsSeq(words) {
		value, number, _ := strings.Cut(word, ".")
		records = append(records, &kgo.Record{Key: []byte(word[:1]), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "copy", Value: []byte(number)}}})
	}
	return records
}

func TestCheckTellsEachKindOfViolation(t *testing.T) {
	strict, twice := Promise{Once: true, Ordered: true}, Promise{Once: true, Ordered: true, Copies: func(*kgo.Record) int { return 2 }}
	for _, c := range []struct {
		outputs string
		promise Promise
		want    error
	}{
		{"b1 a1 a2", strict, nil},
		{"a1 a2", Promise{}, ErrLost},
		{"a1 a2 b1 c1", Promise{}, ErrInvented},
		{"a1 a2 a1 a2 b1", Promise{Ordered: true}, nil},
		{"a1 a2 a2 b1", strict, ErrDoubled},
		{"a2 a1 b1", Promise{Once: true}, nil},
		{"a2 a1 b1", strict, ErrOrder},
		{"a1.0 a1.1 b1.0 a2.0 b1.1 a2.1", twice, nil},
		{"a1.0 a1.1 b1.0 a2.0 a2.1", twice, ErrLost},
		{"a1.1 a1.0 b1.0 a2.0 b1.1 a2.1", twice, ErrOrder},
		{"a1.0 a1.1 a1.2 b1.0 a2.0 b1.1 a2.1", twice, ErrInvented},
	} {
		require.ErrorIs(t, Check(parse("a1 b1 a2"), parse(c.outputs), c.promise).Err, c.want, c.outputs)
	}
}
