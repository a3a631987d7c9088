package ack_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

// golden holds maps of format 1. Commits in the field hold such bytes, so these must never change.
var golden = map[string]ack.Position{
	"weir:1:0:wGkoHI8":            {Done: []ack.Range{{From: 1, To: 2}}},
	"weir:1:100:kcAb2AAENiA_2fBG": {Offset: 100, Done: []ack.Range{{From: 101, To: 105}, {From: 108, To: 109}, {From: 1000, To: 70000}}},
	"weir:1:1099511627776:AAAAAAAAAAf__-AAAAAAAAAAAAAAAAD__________BM9WPE": {Offset: 1 << 40, Done: []ack.Range{{From: 1 << 62, To: math.MaxInt64}}},
}

// seal makes a map with a right checksum around any bits.
func seal(offset int64, bits []byte) string {
	head := fmt.Sprintf("weir:1:%d:", offset)
	sum := crc32.ChecksumIEEE(append([]byte(head), bits...))
	return head + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(bits[:len(bits):len(bits)], sum))
}

func TestFormatOneIsStable(t *testing.T) {
	for text, p := range golden {
		written, whole := p.GapMap(4096)
		require.True(t, whole)
		require.Equal(t, text, written)
		read, err := ack.ParsePosition(p.Offset, text)
		require.NoError(t, err)
		require.Equal(t, p, read)
	}
}

func TestCuttingAMapToFitNeverAddsASkip(t *testing.T) {
	t.Parallel()
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 2))
		base, done := r.Int64N(1<<r.IntN(62)), scatter(r, r.IntN(600))
		p := positionOf(base, done)
		full, whole := p.GapMap(4096)
		require.True(t, whole, "seed %d", seed)
		for _, limit := range []int{0, r.IntN(len(full) + 1), max(len(full)-1, 0), len(full)} {
			text, whole := p.GapMap(limit)
			require.LessOrEqual(t, len(text), limit, "seed %d", seed)
			require.Equal(t, limit == len(full), whole, "seed %d", seed)
			read, err := ack.ParsePosition(p.Offset, text)
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, whole, read.Equal(p), "seed %d", seed)
			for i, isDone := range done {
				if offset := base + int64(i); read.Covers(offset) != (isDone && offset < read.End()) {
					require.FailNow(t, "the map is wrong", "seed %d, limit %d, offset %d", seed, limit, offset)
				}
			}
		}
	}
}

func TestMetadataThatIsForeignOrForAnotherOffsetAddsNothing(t *testing.T) {
	for _, metadata := range []string{"", "member-1", `{"weir":1}`, "weir", seal(6, []byte{0xc0})} {
		p, err := ack.ParsePosition(5, metadata)
		require.NoError(t, err, metadata)
		require.Equal(t, ack.Position{Offset: 5}, p)
	}
}

func TestAnUnreadableMapIsReportedAndAddsNothing(t *testing.T) {
	const offset = math.MaxInt64 - 1
	for metadata, cause := range map[string]string{
		"weir:":                    "version",
		"weir:2:5:AAAAAAA":         "version",
		"weir:1:5:!":               "checksum",
		seal(offset, []byte{0x80}): "run length", // a gap with no run
		seal(offset, []byte{0xc0}): "run length", // past the last offset
	} {
		p, err := ack.ParsePosition(offset, metadata)
		require.ErrorIs(t, err, ack.ErrGapMap)
		require.ErrorContains(t, err, cause)
		require.Equal(t, ack.Position{Offset: offset}, p)
	}
}

func TestDamageNeverChangesWhatAMapSays(t *testing.T) {
	for text, p := range golden {
		for i := range text {
			damaged := []string{text[:i], text[:i] + text[i+1:]}
			for bit := range 8 {
				damaged = append(damaged, text[:i]+string([]byte{text[i] ^ 1<<bit})+text[i+1:])
			}
			for _, metadata := range damaged {
				read, _ := ack.ParsePosition(p.Offset, metadata)
				require.True(t, read.Equal(p) || read.Equal(ack.Position{Offset: p.Offset}), metadata)
			}
		}
	}
}

func FuzzParsePosition(f *testing.F) {
	for text, p := range golden {
		f.Add(p.Offset, []byte(text))
	}
	f.Add(int64(-1), []byte{0xc0})
	f.Fuzz(func(t *testing.T, offset int64, data []byte) {
		// Random text never has the right checksum, so the data is also tried as the bits of a sealed map.
		for _, metadata := range []string{string(data), seal(offset, data)} {
			p, err := ack.ParsePosition(offset, metadata)
			require.Equal(t, offset, p.Offset)
			if err != nil {
				require.ErrorIs(t, err, ack.ErrGapMap)
				require.Empty(t, p.Done)
			}
			end := offset
			for _, r := range p.Done {
				require.True(t, end < r.From && r.From < r.To, "the ranges ascend and do not touch")
				end = r.To
			}
			text, whole := p.GapMap(len(metadata))
			again, err := ack.ParsePosition(offset, text)
			require.NoError(t, err)
			require.True(t, whole && again.Equal(p))
		}
	})
}
