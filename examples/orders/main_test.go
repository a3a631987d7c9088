package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEveryOrderIsChargedAndCommitted(t *testing.T) {
	require.Equal(t, `charged 1000 of 5000 orders
charged 2000 of 5000 orders
charged 3000 of 5000 orders
charged 4000 of 5000 orders
charged 5000 of 5000 orders
orders: 5000 records, 5000 committed
receipts: 5000 records
`, demotest.Output(t))
}
