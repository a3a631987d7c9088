package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
	"github.com/weir/weir/internal/kafkatest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEveryOrderEndsAsAReceiptOrADeadLetter(t *testing.T) {
	t.Parallel()
	require.Contains(t, demotest.Output(t), `the API charged 495 orders, 0 out of order, and turned away 147 calls
orders: 500 records, 500 committed
receipts: 495 records
orders.dlq: 5 records
`)
}

func TestSIGTERMFinishesEveryChargeThatBegan(t *testing.T) {
	t.Parallel()
	cmd := demotest.Command(t, "-serve")
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	out := bufio.NewReader(pipe)
	var url string
	_, err = fmt.Fscanf(out, "probes: %s\n", &url)
	require.NoError(t, err)
	missed := time.Now().Add(10 * time.Second) // a starved test may not look until the work is over
	kafkatest.Eventually(t, "the service is ready and at work", func() bool {
		resp, err := http.Get(url)
		require.NoError(t, err)
		defer resp.Body.Close()
		var body struct {
			Checks []struct{ Data struct{ InFlight int } }
		}
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&body))
		return resp.StatusCode == http.StatusOK && (body.Checks[0].Data.InFlight > 0 || time.Now().After(missed))
	})

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	rest, err := io.ReadAll(out)
	require.NoError(t, err)
	require.NoError(t, cmd.Wait())
	var charged int
	_, err = fmt.Sscanf(string(rest), "the API charged %d orders, 0 out of order", &charged)
	require.NoError(t, err)
	require.Contains(t, string(rest), fmt.Sprintf("receipts: %d records", charged))
}
