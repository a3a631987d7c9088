package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEachOrderGetsOneReceipt(t *testing.T) {
	require.Equal(t, `aborting with calls in flight
3000 orders, 3000 receipts
`, demotest.Output(t))
}
