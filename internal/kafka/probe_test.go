package kafka

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
)

func TestPersistReturnsTheCauseAndNotItsOwnDeadline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tries, began := 0, time.Now()
		err := Persist(t.Context(), time.Minute, Refused, func(ctx context.Context) error {
			if tries++; tries < 3 {
				return kerr.NotCoordinator
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, kerr.NotCoordinator)
		require.Equal(t, time.Minute, time.Since(began))
	})
}

func TestPersistEndsAtSuccessOrARefusal(t *testing.T) {
	t.Parallel()
	for _, last := range []error{nil, kerr.TopicAuthorizationFailed} {
		answers := []error{kerr.UnknownServerError, syscall.ECONNREFUSED, last}
		err := Persist(t.Context(), time.Minute, Refused, func(context.Context) error {
			answer := answers[0]
			answers = answers[1:]
			return answer
		})
		require.Equal(t, last, err)
		require.Empty(t, answers)
	}
}
