package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEachRunReadsOnlyWhatIsNew(t *testing.T) {
	require.Equal(t, "300 orders placed, 300 invoiced\n0 orders placed, 0 invoiced\n20 orders placed, 20 invoiced\n", demotest.Output(t))
}
