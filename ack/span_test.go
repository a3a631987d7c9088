package ack_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

func TestAJoinsContextEndsWithItsLastEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := ack.NewEpoch(t.Context())
		first, second := root.Child(), root.Child()
		join := ack.Join([]*ack.Handle{first.Handle(ack.Origin{}, func(error) {}), second.Handle(ack.Origin{}, func(error) {})})
		parts, _ := join.Fork(2)
		require.NoError(t, parts.At(0).Ack())
		ctx := parts.At(1).Context(t.Context())

		first.End(errors.New("revoked"))
		synctest.Wait()
		require.NoError(t, ctx.Err())
		second.End(errors.New("revoked"))
		<-ctx.Done()
		require.False(t, root.Ended())
	})
}
