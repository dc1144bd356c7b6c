// Package service is tail as a long-running process: one acting instance among
// several, with logs, a health check and metrics.
package service

import (
	"context"
	"errors"
	"hash/fnv"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

const (
	// sweepEvery is how often the whole marker table is read although a slot is
	// open. It bounds the delay behind a slot that has silently stalled.
	sweepEvery = 10 * time.Second
	// choreTimeout keeps a stalled connection from stopping the periodic work.
	choreTimeout = time.Minute
	rejoinDelay  = time.Second
)

// Config is what the service runs with.
type Config struct {
	Pool    *pgxpool.Pool
	Direct  *pgx.ConnConfig
	Slot    stream.Options
	Targets []notify.Target
	// Install runs once, at the start. Run again on a reconnect, it could create the
	// schema while a restore is about to.
	Install func(context.Context) error
	// Listen is the address of the health check and metrics, or empty for none.
	Listen         string
	ReconcileEvery time.Duration
	Log            *slog.Logger
}

type service struct {
	Config
	ledger  notify.Ledger
	monitor *monitor
}

// Run serves until ctx ends. It fails only at the start, when a mistake in the
// set-up is likelier than an outage.
func Run(ctx context.Context, config Config) error {
	s := &service{Config: config, ledger: notify.Ledger{DB: config.Pool}, monitor: newMonitor(config.Pool, config.Targets)}
	ctx = notify.WithProgress(ctx, func(message string) { s.Log.Info("progress", "detail", message) })
	if s.Listen != "" {
		address, stop, err := s.monitor.serve(ctx, s.Listen)
		if err != nil {
			return err
		}
		defer stop()
		s.Log.Info("listening", "address", address)
	}
	if err := s.Install(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	for ctx.Err() == nil {
		standBy := func() { s.Log.Info("standing by: another copy is acting") }
		if err := sql.WithLock(ctx, s.Direct, s.lockKey(), standBy, s.act); err != nil && ctx.Err() == nil {
			s.Log.Warn("not acting; reconnecting", "error", err)
			select {
			case <-ctx.Done():
			case <-time.After(rejoinDelay):
			}
		}
	}
	s.Log.Info("stopped")
	return nil
}

// lockKey is the same for instances with the same targets. One with other targets must
// not be kept waiting. Where their targets overlap, the Confirmer makes them take turns.
func (s *service) lockKey() int64 {
	var names []string
	for _, target := range s.Targets {
		names = append(names, target.Name())
	}
	slices.Sort(names)
	key := fnv.New64a()
	_, _ = key.Write([]byte("shapedrop tail " + strings.Join(names, " ")))
	return int64(key.Sum64() >> 1)
}

// act does the work, for as long as this instance holds the lock.
func (s *service) act(ctx context.Context) error {
	s.Log.Info("acting")
	s.monitor.acting.Store(true)
	defer s.monitor.acting.Store(false)
	defer s.monitor.streaming.Store(false)

	confirmer := notify.Confirmer{Ledger: s.ledger, Targets: s.Targets, Observe: s.observe}
	tail := stream.Tail{Config: s.Direct, Ledger: s.ledger, Options: s.Slot, Changed: s.slotChanged, Seen: s.seen}
	news := make(chan int64)
	sweep := func(ctx context.Context) {
		select {
		case news <- 0:
		case <-ctx.Done():
		}
	}

	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { confirmer.Follow(ctx, news) })
	group.Go(func() { tail.Run(ctx, news) })
	group.Go(func() { every(ctx, sweepEvery, sweep) })
	if s.ReconcileEvery > 0 {
		group.Go(func() { every(ctx, s.ReconcileEvery, func(ctx context.Context) { s.reconcile(ctx, sweep) }) })
	}
	return nil
}

func (s *service) reconcile(ctx context.Context, sweep func(context.Context)) {
	seqs, err := sql.Capture(ctx, s.Pool, sql.CaptureOptions{Source: "reconcile"})
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		s.Log.Warn("could not reconcile", "error", err)
	}
	if len(seqs) > 0 {
		s.Log.Info("found unannounced changes", "markers", len(seqs))
		sweep(ctx)
	}
}

func (s *service) slotChanged(err error) {
	s.monitor.streaming.Store(err == nil)
	if err == nil {
		s.Log.Info("tailing the slot")
		return
	}
	s.monitor.slotFailures.Inc()
	s.Log.Warn("no slot; polling the marker table", "error", err)
}

func (s *service) seen(marker notify.Marker) {
	s.monitor.streamed.Inc()
	s.Log.Info("marker", "id", marker.ID, "kind", marker.Kind, "schema", marker.Schema, "table", marker.Table, "lsn", *marker.LSN)
}

func (s *service) observe(target string, marker notify.Marker, result notify.Result) {
	s.monitor.observe(target, marker, result)
	if result.Evidence != "" {
		s.Log.Info("confirmed", "target", target, "id", marker.ID, "schema", marker.Schema, "table", marker.Table,
			"evidence", result.Evidence)
	}
}

// every runs chore now and then at intervals, until ctx ends.
func every(ctx context.Context, interval time.Duration, chore func(context.Context)) {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, choreTimeout)
		chore(bounded)
		cancel()
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}
