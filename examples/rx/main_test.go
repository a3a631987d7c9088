package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestFilteredAndSummedOrdersAreAllCommitted(t *testing.T) {
	require.Contains(t, demotest.Output(t), "990 paid orders make 1237500 cents\norders: 1000 records, 1000 committed\n")
}
