package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOnlyTheGoodListIsVisible(t *testing.T) {
	require.Equal(t, `[100 250 -75 300]: committed is false, and readers see 0 payments
[100 250 75 300]: committed is true, and readers see 4 payments
`, demotest.Output(t))
}
