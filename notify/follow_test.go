package notify_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
)

func TestFollowRestsOnceTheNewsIsClosed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		news, ended := make(chan int64), false
		close(news)
		go func() {
			notify.Confirmer{}.Follow(ctx, news)
			ended = true
		}()

		// This returns only when every goroutine is blocked, so never if one spins.
		synctest.Wait()
		require.False(t, ended)
		stop()
		synctest.Wait()
		require.True(t, ended)
	})
}
