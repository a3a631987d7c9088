package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestEachLineIsSentOnceAndWhole(t *testing.T) {
	require.Equal(t, "sending one\nsending two\nstopped\nsending three\nsending four\nstopped\nlines: 4 records\n", demotest.Output(t))
}
