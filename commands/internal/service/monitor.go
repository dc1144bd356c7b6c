package service

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shapedrop/shapedrop/notify"
)

const probeTimeout = 3 * time.Second

// monitor is what the service shows to the outside.
type monitor struct {
	pool              *pgxpool.Pool
	registry          *prometheus.Registry
	acting, streaming atomic.Bool

	streamed, slotFailures prometheus.Counter
	confirmed, unconfirmed *prometheus.CounterVec
	delay                  *prometheus.HistogramVec
	owed                   *prometheus.Desc
}

func newMonitor(pool *pgxpool.Pool, targets []notify.Target) *monitor {
	m := &monitor{pool: pool, registry: prometheus.NewRegistry()}
	add := promauto.With(m.registry)
	flag := func(name, help string, value *atomic.Bool) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if value.Load() {
				return 1
			}
			return 0
		})
	}
	flag("shapedrop_acting", "Whether this copy acts, rather than stands by.", &m.acting)
	flag("shapedrop_streaming", "Whether it has a slot, rather than polls.", &m.streaming)
	m.streamed = add.NewCounter(prometheus.CounterOpts{
		Name: "shapedrop_markers_streamed_total", Help: "Markers read from the slot."})
	m.slotFailures = add.NewCounter(prometheus.CounterOpts{
		Name: "shapedrop_slot_failures_total", Help: "Times that a slot was lost, or could not be had."})
	m.confirmed = add.NewCounterVec(prometheus.CounterOpts{
		Name: "shapedrop_purges_confirmed_total", Help: "Markers confirmed."}, []string{"target", "evidence"})
	m.unconfirmed = add.NewCounterVec(prometheus.CounterOpts{
		Name: "shapedrop_purges_unconfirmed_total", Help: "Tries that left a marker owed."}, []string{"target"})
	m.delay = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "shapedrop_confirm_delay_seconds", Help: "From the writing of a marker to its confirmation.",
		Buckets: prometheus.ExponentialBuckets(0.005, 4, 9)}, []string{"target"})
	m.owed = prometheus.NewDesc("shapedrop_purges_owed", "Markers that a target owes.", []string{"target"}, nil)
	m.registry.MustRegister(m)
	for _, target := range targets {
		m.unconfirmed.WithLabelValues(target.Name())
	}
	return m
}

func (m *monitor) observe(target string, marker notify.Marker, result notify.Result) {
	if result.Evidence == "" {
		m.unconfirmed.WithLabelValues(target).Inc()
		return
	}
	m.confirmed.WithLabelValues(target, result.Evidence).Inc()
	m.delay.WithLabelValues(target).Observe(max(time.Since(marker.CreatedAt).Seconds(), 0))
}

// Describe implements prometheus.Collector.
func (m *monitor) Describe(out chan<- *prometheus.Desc) { out <- m.owed }

// Collect reads the debts from the ledger, so they are right on every copy. If
// it cannot, they are absent, not zero.
func (m *monitor) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	debts, _ := notify.Ledger{DB: m.pool}.Debts(ctx)
	for _, debt := range debts {
		out <- prometheus.MustNewConstMetric(m.owed, prometheus.GaugeValue, float64(debt.Owed), debt.Target)
	}
}

// health is 200 while the ledger can be read. A dead target does not count,
// since restarting this process would not mend it.
func (m *monitor) health(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	_, err := notify.Ledger{DB: m.pool}.Latest(ctx)
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(map[string]bool{
		"database": err == nil, "acting": m.acting.Load(), "streaming": m.streaming.Load(),
	})
}

func (m *monitor) serve(ctx context.Context, address string) (bound string, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", nil, fmt.Errorf("--listen: %w: give a free host:port", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", m.health)
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: probeTimeout}
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), func() { _ = server.Close() }, nil
}
