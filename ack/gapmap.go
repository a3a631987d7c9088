package ack

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// ErrGapMap marks a gap map that Weir wrote and this release cannot read: it is damaged, or of a later version.
var ErrGapMap = errors.New("ack: unreadable gap map")

// A gap map is "weir:1:OFFSET:BODY". BODY is unpadded base64url of a bit string and a big-endian CRC-32 (IEEE) of the
// text before BODY and the bit string. The bits are Elias gamma codes of the lengths of alternate runs from OFFSET,
// first not done and then done, padded with zeros to a byte. Gamma codes take about one bit an offset where acks are
// scattered, and few bits where runs are long.
const (
	gapMagic   = "weir:"
	gapVersion = "1"
)

// GapMap returns p.Done as ASCII text of at most limit bytes, or "" if there is nothing to say. Ranges that do not fit
// are left out, highest first, and whole is then false.
func (p Position) GapMap(limit int) (text string, whole bool) {
	head := gapMagic + gapVersion + ":" + strconv.FormatInt(p.Offset, 10) + ":"
	room := 8 * (base64.RawURLEncoding.DecodedLen(max(0, limit-len(head))) - crc32.Size)
	var w bitWriter
	at, written := p.Offset, 0
	for _, r := range p.Done {
		gap, run := uint64(r.From-at), uint64(r.To-r.From)
		if w.n+gammaLen(gap)+gammaLen(run) > room {
			break
		}
		w.gamma(gap)
		w.gamma(run)
		at = r.To
		written++
	}
	if written > 0 {
		text = head + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(w.bytes, checksum(head, w.bytes)))
	}
	return text, written == len(p.Done)
}

// ParsePosition returns the position of a commit at offset with the given metadata. Metadata that is not Weir's, or
// was written for another offset, adds nothing. So does an unreadable gap map, for which it also returns [ErrGapMap].
func ParsePosition(offset int64, metadata string) (Position, error) {
	plain := Position{Offset: offset}
	fields := strings.SplitN(metadata, ":", 4)
	if !strings.HasPrefix(metadata, gapMagic) || offset < 0 {
		return plain, nil
	}
	if fields[1] != gapVersion || len(fields) < 4 {
		return plain, fmt.Errorf("%w: not a whole map of version %s", ErrGapMap, gapVersion)
	}
	body, err := base64.RawURLEncoding.DecodeString(fields[3])
	n := len(body) - crc32.Size
	if err != nil || n < 0 || binary.BigEndian.Uint32(body[n:]) != checksum(strings.TrimSuffix(metadata, fields[3]), body[:n]) {
		return plain, fmt.Errorf("%w: wrong checksum", ErrGapMap)
	}
	if fields[2] != strconv.FormatInt(offset, 10) {
		return plain, nil
	}
	p := plain
	for r := (bitReader{bytes: body[:n]}); !r.atPadding(); {
		gap, run := r.gamma(), r.gamma()
		if room := math.MaxInt64 - p.End(); gap == 0 || run == 0 || gap > room || run > room-gap {
			return plain, fmt.Errorf("%w: impossible run length", ErrGapMap)
		}
		p.add(p.End()+gap, p.End()+gap+run)
	}
	return p, nil
}

func checksum(head string, body []byte) uint32 {
	return crc32.ChecksumIEEE(append([]byte(head), body...))
}

func gammaLen(v uint64) int { return 2*bits.Len64(v) - 1 }

type bitWriter struct {
	bytes []byte
	n     int
}

// gamma writes v, which is at least 1, behind one zero for each of its bits after the first.
func (w *bitWriter) gamma(v uint64) {
	for i := gammaLen(v) - 1; i >= 0; i-- {
		if w.n%8 == 0 {
			w.bytes = append(w.bytes, 0)
		}
		w.bytes[w.n/8] |= byte(v>>i&1) << (7 - w.n%8)
		w.n++
	}
}

type bitReader struct {
	bytes []byte
	n     int
}

func (r *bitReader) left() int { return 8*len(r.bytes) - r.n }

func (r *bitReader) atPadding() bool {
	return r.left() == 0 || r.left() < 8 && r.bytes[r.n/8]<<(r.n%8) == 0
}

func (r *bitReader) bit() int64 {
	bit := r.bytes[r.n/8] >> (7 - r.n%8) & 1
	r.n++
	return int64(bit)
}

// gamma returns the next code's value, or 0 if it is cut off or too large.
func (r *bitReader) gamma() int64 {
	for zeros := 0; zeros < 63 && zeros < r.left(); zeros++ {
		if r.bit() == 1 {
			v := int64(1)
			for range zeros {
				v = v<<1 | r.bit()
			}
			return v
		}
	}
	return 0
}
