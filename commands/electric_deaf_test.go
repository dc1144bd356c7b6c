package commands_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// shapedrop with no target will do for another migration tool.
var execAnotherTool = []string{"exec", "--", "env", "SHAPEDROP_ELECTRIC=", "SHAPEDROP_ELECTRIC_STREAM_ID=", "shapedrop", "up"}

func TestElectricThatPurgesNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, change := range shopChanges {
		for route, command := range map[string][]string{"direct": {"up"}, "cached": execAnotherTool} {
			t.Run(name+" "+route, func(t *testing.T) {
				s := newShop(t)
				shape := s.electric.Subscribe(change.table)
				s.electric.SetDeaf(true)
				if route == "cached" {
					s.electric.Intercept(worstCache(func() bool { return false }))
				}
				s.migration(change.sql)
				s.unconfirmed("still alive", command...)
				s.unconfirmed("still alive", "confirm")
				require.Equal(t, "0", s.db.Value(`SELECT count(*) FROM shapedrop.ledger JOIN shapedrop.markers ON id = marker
					WHERE evidence IS NOT NULL AND table_name = $1`, change.table))
				require.True(t, s.electric.Has(shape))
			})
		}
	}
}

func TestElectricThatPurgesNothingBehindACacheOfPolls(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	s.electric.Subscribe("items")
	s.electric.SetDeaf(true)
	s.electric.Intercept(func(w http.ResponseWriter, r *http.Request, origin http.Handler) {
		if !r.URL.Query().Has("live") {
			origin.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Electric-Server", "ElectricSQL/1.7.12")
		w.Header().Set("Age", "3")
	})
	s.migration(shopChanges["recreate"].sql)
	s.run(3, "up")
	s.run(3, "confirm")
	require.Empty(t, s.evidence())
}

// worstCache answers every request that it has seen before, whatever its method
// and headers. It goes by Electric's own parameters alone, and sends no Age.
func worstCache(down func() bool) func(http.ResponseWriter, *http.Request, http.Handler) {
	var stored sync.Map
	return func(w http.ResponseWriter, r *http.Request, origin http.Handler) {
		query := r.URL.Query()
		query.Del("cache-buster")
		key := r.Method + r.URL.Path + query.Encode()
		found, hit := stored.Load(key)
		if !hit && down() {
			http.Error(w, "no origin", http.StatusBadGateway)
			return
		}
		if !hit {
			fetched := httptest.NewRecorder()
			if origin.ServeHTTP(fetched, r); r.Context().Err() != nil {
				return
			}
			found, _ = stored.LoadOrStore(key, fetched)
		}
		answer := found.(*httptest.ResponseRecorder)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
	}
}

func TestElectricBehindACache(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, trouble := range []string{"purges nothing", "is down"} {
		t.Run(trouble, func(t *testing.T) {
			s := newShop(t)
			var down atomic.Bool
			s.electric.Intercept(worstCache(down.Load))
			// One real purge fills the cache with a canary's life and death.
			s.electric.Subscribe("items")
			s.migration(shopChanges["rewrite"].sql)
			s.run(0, "up")

			s.electric.Subscribe("items", "where", "id = 1")
			s.electric.SetDeaf(true)
			if trouble == "is down" {
				down.Store(true)
				s.migration("DROP TABLE others")
				s.unconfirmed("not Electric's", "up")
				return
			}
			s.migration(shopChanges["rewrite"].sql)
			s.unconfirmed("still alive", "up")
		})
	}
}
