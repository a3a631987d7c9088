package sink

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARecordAfterABurstGetsItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clock
		for _, pause := range []time.Duration{2 * time.Millisecond, time.Hour, 2 * time.Millisecond} {
			for range 100 {
				require.Equal(t, time.Now(), c.now())
			}
			time.Sleep(pause)
		}
	})
}
