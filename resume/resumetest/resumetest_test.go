package resumetest_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/resume"
	"github.com/weir/weir/resume/resumetest"
)

// memory is a store that is right but for the bug that it is given.
type memory struct {
	bug       string
	mu        sync.Mutex
	owners    map[slot]*session
	positions map[slot]resume.Position
}

type slot struct {
	name string
	resume.Key
}

func newMemory(bug string) *memory {
	return &memory{bug: bug, owners: map[slot]*session{}, positions: map[slot]resume.Position{}}
}

type session struct {
	*memory
	resume.Consumer
}

var whole = resume.Key{Partition: -1}

func (m *memory) Open(_ context.Context, consumer resume.Consumer) (resume.Session, error) {
	s := &session{m, consumer}
	s.wait()
	defer s.mu.Unlock()
	m.owners[s.slot(whole)] = s
	return s, nil
}

// wait takes a moment, as a round trip would, and then the lock.
func (s *session) wait() {
	time.Sleep(time.Millisecond)
	s.mu.Lock()
}

func (s *session) slot(key resume.Key) slot {
	if s.bug == "joins names and keys" && key != whole {
		return slot{s.Name + "/" + key.Topic, resume.Key{Partition: key.Partition}}
	}
	if s.bug == "ignores case" {
		key.Topic = strings.ToLower(key.Topic)
	}
	return slot{s.Name, key}
}

func (s *session) replaced() bool {
	return !s.Shared && s.owners[s.slot(whole)] != s && s.bug != "does not fence at Open"
}

func (s *session) Fence(_ context.Context, keys []resume.Key) error {
	s.wait()
	defer s.mu.Unlock()
	if s.replaced() {
		return &resume.FencedError{Consumer: s.Name}
	}
	for _, key := range keys {
		if s.owners[s.slot(key)] = s; s.bug == "forgets at a fence" {
			delete(s.positions, s.slot(key))
		}
	}
	return nil
}

func (s *session) Load(_ context.Context, keys []resume.Key) (map[resume.Key]resume.Position, error) {
	s.wait()
	defer s.mu.Unlock()
	found := map[resume.Key]resume.Position{}
	for _, key := range keys {
		if p, ok := s.positions[s.slot(key)]; ok || s.bug == "invents zeros" {
			found[key] = p
		}
	}
	return found, nil
}

func (s *session) Save(_ context.Context, positions map[resume.Key]resume.Position) error {
	s.wait()
	defer s.mu.Unlock()
	fenced := &resume.FencedError{Consumer: s.Name}
	if s.replaced() {
		return fenced
	}
	for key, p := range positions {
		if s.owners[s.slot(key)] != s && s.bug != "does not fence keys" {
			fenced.Keys = append(fenced.Keys, key)
		} else if s.bug == "saves key by key" {
			s.put(key, p)
		}
	}
	if len(fenced.Keys) > 0 {
		return fenced
	}
	if s.bug == "checks, and writes later" {
		s.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		s.mu.Lock()
	}
	for key, p := range positions {
		s.put(key, p)
	}
	return nil
}

func (s *session) put(key resume.Key, p resume.Position) {
	if s.bug == "takes bytes for text" {
		p.Opaque = bytes.ToValidUTF8(p.Opaque, nil)
	}
	if s.bug != "only moves forward" || p.Offset >= s.positions[s.slot(key)].Offset {
		s.positions[s.slot(key)] = p
	}
}

func (s *session) Close(context.Context) error { return nil }

func TestARightStorePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory("")
		require.NoError(t, resumetest.Check(t.Context(), store))
	})
}

func TestEachPlantedBugIsFound(t *testing.T) {
	for bug, rule := range map[string]string{
		"does not fence at Open":   "a second instance fences the first",
		"does not fence keys":      "members fence key by key",
		"checks, and writes later": "a fence stops a save that is under way",
		"saves key by key":         "a save stores all or nothing",
		"forgets at a fence":       "the latest positions outlive their session",
		"invents zeros":            "the latest positions outlive their session",
		"only moves forward":       "the latest positions outlive their session",
		"joins names and keys":     "names and keys are kept apart",
		"ignores case":             "names and keys are kept apart",
		"takes bytes for text":     "a position comes back as it was saved",
	} {
		t.Run(bug, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { require.ErrorContains(t, resumetest.Check(t.Context(), newMemory(bug)), rule) })
		})
	}
}
