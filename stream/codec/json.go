package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"unicode/utf8"
)

// JSON uses encoding/json, but refuses what that would decode to something else in silence: text that is not Unicode,
// and a bare null for a type that cannot hold one. A number that is decoded into an interface stays exact, as a
// json.Number. A byte order mark is ignored.
func JSON[T any]() Codec[T] {
	return New(decodeJSON[T], func(v T) ([]byte, error) { return json.Marshal(v) })
}

const jsonSpace = " \t\r\n"

func decodeJSON[T any](data []byte) (v T, err error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if err := checkText(data); err != nil {
		return v, err
	}
	if string(bytes.Trim(data, jsonSpace)) == "null" && !holdsNull[T]() {
		return v, fmt.Errorf("codec: the value is JSON's null, which %T cannot hold; decode to a pointer to accept it", v)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	switch err = decoder.Decode(&v); {
	case errors.Is(err, io.EOF):
		return v, errors.New("codec: the value is empty, which is not JSON")
	case err != nil:
		return v, fmt.Errorf("codec: decoding JSON: %w", err)
	case len(bytes.Trim(data[decoder.InputOffset():], jsonSpace)) > 0:
		return v, fmt.Errorf("codec: more follows the JSON value, from byte %d", decoder.InputOffset())
	}
	return v, nil
}

// escape matches each escape sequence, and captures a surrogate that is not part of a pair.
var escape = regexp.MustCompile(`\\(?:u(?i:d[89ab])..\\u(?i:d[c-f])..|(u(?i:d[89a-f]))|.)`)

func checkText(data []byte) error {
	switch {
	case len(data) > 0 && data[0] == 0:
		return errors.New("codec: the value begins with a zero byte, so it is UTF-16 or has Schema Registry framing; for the latter use package registry")
	case len(data) > 1 && data[1] == 0 || !utf8.Valid(data):
		return errors.New("codec: the value is not UTF-8, as JSON must be")
	case !bytes.Contains(data, []byte(`\ud`)) && !bytes.Contains(data, []byte(`\uD`)):
		return nil
	}
	for _, match := range escape.FindAllSubmatchIndex(data, -1) {
		if match[2] >= 0 {
			return fmt.Errorf("codec: the value has half of a surrogate pair at byte %d, as when a string is cut within a character", match[0])
		}
	}
	return nil
}

func holdsNull[T any]() bool {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Map, reflect.Slice:
		return true
	default:
		_, decidesItself := any(new(T)).(json.Unmarshaler)
		return decidesItself
	}
}
