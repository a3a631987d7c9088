package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/examples/internal/demotest"
	"github.com/weir/weir/internal/pgtest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestASecondRunAddsNoRows(t *testing.T) {
	db := pgtest.New(t)
	out, err := demotest.Command(t, "-database", db.URL(db.Addr)).Output()
	require.NoError(t, err)
	require.Equal(t, "the table has 990 rows\nthe table has 990 rows\norders: 1000 records, 1000 committed\n", string(out))
}
