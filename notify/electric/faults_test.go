package electric_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func always(*http.Request) bool { return true }

func requireNoSecret(t *testing.T, text string) {
	t.Helper()
	require.NotContains(t, text, standin.Secret)
	require.NotContains(t, text, url.QueryEscape(standin.Secret))
}

func TestBadAnswersConfirmNothing(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	shapes := func(r *http.Request) bool { return r.URL.Path == "/v1/shape" }
	for name, c := range map[string]struct {
		matches func(*http.Request) bool
		handle  http.HandlerFunc
		want    string
	}{
		"not Electric": {always, func(out http.ResponseWriter, _ *http.Request) {
			out.Header().Del("Electric-Server")
			fmt.Fprint(out, `{"status":"active"}`)
		}, "not Electric's"},
		"a page": {always, func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "<html>") }, "answer 200"},
		"cached": {always, func(out http.ResponseWriter, _ *http.Request) {
			out.Header().Set("Age", "12")
			fmt.Fprint(out, `{"status":"active"}`)
		}, "from a cache"},
		"redirect": {shapes, func(out http.ResponseWriter, r *http.Request) {
			http.Redirect(out, r, "/elsewhere?"+r.URL.RawQuery, http.StatusTemporaryRedirect)
		}, "answer 307"},
		"no POST": {shapes, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusMethodNotAllowed) }, "answer 405"},
		"echo": {shapes, func(out http.ResponseWriter, r *http.Request) {
			out.WriteHeader(http.StatusInternalServerError)
			fmt.Fprintf(out, `{"message":"\u001b[2J%s or %s"}`, r.URL.RawQuery, standin.Secret)
		}, "secret=*** or ***"},
		"endless": {always, func(out http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = out.Write(make([]byte, 4096))
			}
		}, "longer than 64 KiB"},
		"cut off": {shapes, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "cannot reach Electric"},
	} {
		t.Run(name, func(t *testing.T) {
			w.answer(c.matches, c.handle)
			_, err := w.target.Purge(t.Context(), markers)
			require.ErrorContains(t, err, c.want)
			requireNoSecret(t, err.Error())
			require.NotContains(t, err.Error(), "\x1b")
		})
	}
	w.electric.Intercept(nil)
	for _, status := range []string{"starting", "waiting"} {
		w.electric.SetHealth(status)
		_, err := w.target.Purge(t.Context(), markers)
		require.ErrorContains(t, err, status)
	}
	w.electric.Stop()
	_, err := w.target.Purge(t.Context(), markers)
	require.ErrorContains(t, err, "cannot reach Electric")
	requireNoSecret(t, fmt.Sprintf("%v %#v", err, errors.Unwrap(err)))
	require.Empty(t, w.electric.Relations())
}

func TestAHangingElectricIsGivenUpOn(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	markers := w.change(drop)
	w.answer(always, func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprint(out, `{"status":`)
		out.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	_, err := w.target.Purge(context.Background(), markers)
	require.ErrorContains(t, err, "no answer from Electric in time")
}

func TestAWrongSecretIsNotRetried(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.instance.Secret = "mistaken"
	w.restart(electric.Options{})
	w.sticks(w.change(drop), "ELECTRIC_SECRET")
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			markers := w.change(drop)
			var requests atomic.Int64
			w.answer(always, func(out http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				out.Header().Set("Retry-After", "86400")
				out.WriteHeader(status)
			})
			for range 2 {
				_, err := w.target.Purge(t.Context(), markers)
				retry, ok := errors.AsType[*notify.RetryError](err)
				require.True(t, ok, err)
				require.True(t, retry.After > 0 && retry.After <= time.Minute, retry.After)
			}
			require.EqualValues(t, 1, requests.Load())
		})
	}
}

func TestASleepingElectricIsWoken(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.electric.Sleep()
	w.confirms(markers, electric.Witnessed)
}

func TestAFlappingElectric(t *testing.T) {
	t.Parallel()
	for _, deaf := range []bool{false, true} {
		t.Run(fmt.Sprint("deaf ", deaf), func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			shape := w.electric.Subscribe("items")
			markers := w.change(rewrite)
			w.electric.SetDeaf(deaf)
			// Each kind of request fails twice for each time that it is answered.
			var canaries, polls, asks atomic.Int64
			w.answer(func(r *http.Request) bool {
				switch query := r.URL.Query(); {
				case query.Has("live"):
					return polls.Add(1)%3 != 0
				case query.Get("offset") == "0_inf":
					return asks.Add(1)%3 != 0
				default:
					return query.Has("table") && canaries.Add(1)%3 != 0
				}
			}, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusServiceUnavailable) })
			if deaf {
				w.leaves(markers, "still alive")
				return
			}
			for _, result := range w.until(markers, final) {
				require.NotEmpty(t, result.Evidence, result.Note)
			}
			require.False(t, w.electric.Has(shape))
		})
	}
}

func TestEndlessRowsAreNotRead(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.electric.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(out, r)
		if out.Header().Get("Electric-Offset") != "" {
			for err := error(nil); err == nil; {
				_, err = fmt.Fprint(out, strings.Repeat(" ", 4096))
			}
		}
	})
	w.prepare()
	w.confirms(w.change(drop), electric.Witnessed)
}

func TestAConflictThatIsNotElectricsKillsNoCanary(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.electric.SetDeaf(true)
	w.answer(func(r *http.Request) bool { return strings.HasPrefix(r.URL.Query().Get("offset"), "0_") },
		func(out http.ResponseWriter, _ *http.Request) { http.Error(out, "conflict", http.StatusConflict) })
	w.leaves(w.change(rewrite), "answer 409")
}

func TestALostPollIsNoEvidence(t *testing.T) {
	t.Parallel()
	for _, when := range testutil.Sample([]string{"before the nudge", "after the nudge"}, 2) {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			w := newWorldOn(t, testutil.NewDB(t), standin.Options{}, noDecoy)
			shape := w.electric.Subscribe("items")
			w.electric.SetDeaf(true)
			cut := make(chan struct{})
			w.answer(func(r *http.Request) bool { return r.URL.Query().Has("live") }, func(out http.ResponseWriter, r *http.Request) {
				select {
				case <-cut:
				case <-r.Context().Done():
				}
				out.WriteHeader(http.StatusGatewayTimeout)
			})
			w.prepare()
			markers := w.change(recreate)
			why := "lost sight of the canary"
			if when == "after the nudge" {
				w.leaves(markers, "still alive")
				why = "has not been seen to die"
			}
			close(cut)
			testutil.Eventually(t, "the poll to end", func() bool { return w.target.PollsHeld() == 0 })
			w.sticks(markers, why)
			w.restart(noDecoy)
			w.sticks(markers, why)
			require.True(t, shape.Served())

			// A decoy on the new table settles it.
			w.electric.Intercept(nil)
			w.electric.SetDeaf(false)
			w.restart(electric.Options{})
			w.confirms(markers, electric.Witnessed)
			require.False(t, w.electric.Has(shape))
		})
	}
}

func TestOneTablesRetryAfterEndsNoPoll(t *testing.T) {
	w := newWorld(t, standin.Options{LongPoll: 100 * time.Millisecond}, electric.Options{})
	w.electric.Subscribe("items")
	w.prepare()
	w.electric.Subscribe("others")
	w.answer(func(r *http.Request) bool { return strings.Contains(r.URL.Query().Get("table"), "others") },
		func(out http.ResponseWriter, _ *http.Request) {
			out.Header().Set("Retry-After", "60")
			out.WriteHeader(http.StatusServiceUnavailable)
		})
	require.ErrorContains(t, w.target.Prepare(t.Context()), "503")
	before := w.electric.Polled()
	testutil.Eventually(t, "more polls", func() bool { return w.electric.Polled() > before+2 || w.target.PollsHeld() == 0 })
	require.Equal(t, 1, w.target.PollsHeld())
}
