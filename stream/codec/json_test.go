package codec_test

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

type order struct {
	ID    int64   `json:"id"`
	Item  string  `json:"item"`
	Price float64 `json:"price"`
}

const sample = `{"id":9007199254740993,"item":"café/😀","price":12.5}`

var sampleOrder = order{ID: 1<<53 + 1, Item: "café/😀", Price: 12.5}

func with(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(sample) }

func inUTF16(order binary.AppendByteOrder, s string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestJSONDecodesTheSameHoweverItIsSpelt(t *testing.T) {
	roundTrip(t, codec.JSON[order](), []byte(sample), sampleOrder)
	for name, data := range map[string]string{
		"a byte order mark":   "\ufeff" + sample,
		"a final newline":     sample + "\n",
		"indented, with CRLF": with("{", " {\r\n\t", ",", ",\r\n\t", ":", " : ", "}", "\r\n}\r\n"),
		"escaped to ASCII":    with("é", `\u00e9`, "😀", `\ud83d\ude00`, "/", `\/`),
		"upper-case escapes":  with("😀", `\uD83D\uDE00`),
		"an exponent":         with("12.5", "1.25E+1"),
		"capitalised keys":    with(`"id"`, `"Id"`, `"item"`, `"Item"`),
		"keys in other order": `{"price":12.50,"item":"café/😀","id":9007199254740993}`,
		"new fields":          with("{", `{"path":"C:\\ud800","more":[{"a":null}],`),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := codec.JSON[order]().Decode(t.Context(), []byte(data))
			require.NoError(t, err)
			require.Equal(t, sampleOrder, got)
		})
	}
}

func TestJSONNamesWhatItRefuses(t *testing.T) {
	for name, c := range map[string]struct{ data, cause string }{
		"empty":               {"", "empty"},
		"blank":               {" \r\n", "empty"},
		"null":                {"null\n", "null"},
		"Latin-1":             {with("é", "\xe9"), "not UTF-8"},
		"UTF-16 with a mark":  {inUTF16(binary.LittleEndian, "\ufeff"+sample), "not UTF-8"},
		"UTF-16LE":            {inUTF16(binary.LittleEndian, `{"id":1}`), "not UTF-8"},
		"UTF-16BE":            {inUTF16(binary.BigEndian, `{"id":1}`), "UTF-16"},
		"registry framing":    {"\x00\x00\x00\x00\x07" + sample, "Schema Registry"},
		"a cut character":     {with("😀", `\ud83d`), "surrogate"},
		"a character's end":   {with("😀", `\uDE00`), "surrogate"},
		"cut short":           {sample[:20], "unexpected EOF"},
		"two values":          {sample + "\n" + sample, "more follows"},
		"an array":            {"[" + sample + "]", "cannot unmarshal array"},
		"encoded twice":       {`"{\"id\":1}"`, "cannot unmarshal string"},
		"a quoted number":     {with("12.5", `"12.5"`), "order.price"},
		"a rounded integer":   {with("9007199254740993", "9.007199254740992e15"), "order.id"},
		"too large":           {with("9007199254740993", "9223372036854775808"), "order.id"},
		"NaN":                 {with("12.5", "NaN"), "invalid character 'N'"},
		"a comma at the end":  {with("}", ",}"), "invalid character '}'"},
		"a Python dictionary": {with(`"`, "'"), `invalid character '\''`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := codec.JSON[order]().Decode(t.Context(), []byte(c.data))
			require.ErrorContains(t, err, c.cause)
			require.True(t, stream.IsPermanent(err))
		})
	}
}

func TestJSONKeepsLargeIntegersExact(t *testing.T) {
	roundTrip(t, codec.JSON[uint64](), []byte("18446744073709551615"), math.MaxUint64)
	roundTrip(t, codec.JSON[map[string]any](), []byte(`{"id":123456789012345678901234567890}`),
		map[string]any{"id": json.Number("123456789012345678901234567890")})
}

func TestJSONNullIsAValueWhereTheTypeCanHoldIt(t *testing.T) {
	roundTrip(t, codec.JSON[*order](), []byte("null"), nil)
	roundTrip(t, codec.JSON[[]int](), []byte("null"), nil)
}

func TestJSONRefusesToEncodeWhatItCannotSpell(t *testing.T) {
	_, err := codec.JSON[order]().Encode(t.Context(), order{Price: math.NaN()})
	require.ErrorContains(t, err, "NaN")
	require.True(t, stream.IsPermanent(err))
}
