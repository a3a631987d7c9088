package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEveryOrderBecomesAParcelOrADeadLetter(t *testing.T) {
	require.Equal(t, `4 orders were released and came again
orders: 1000 records
parcels: 990 records
orders.dlq: 10 records
`, demotest.Output(t))
}
