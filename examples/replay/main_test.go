package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEveryDeadLetterIsReplayed(t *testing.T) {
	require.Regexp(t, `^(replaying partition \d offset \d+: free orders are not supported\n){3}shipped order 100
shipped order 200
shipped order 300
orders: 300 records, 300 committed
orders.dlq: 3 records, 3 committed
orders.retry: 3 records, 3 committed
$`, demotest.Output(t))
}
