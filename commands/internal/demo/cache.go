package demo

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/shapedrop/shapedrop/notify"
)

const (
	table      = "products"
	slot       = "cache"
	selectRows = "SELECT coalesce(json_object_agg(sku, price::text), '{}') FROM products"

	maxPurgeBody = 1 << 20
)

// cache is a small service: it keeps a replica, and takes shapedrop's webhook.
type cache struct {
	url, secret string

	server   *http.Server
	verifier *standardwebhooks.Webhook

	mu      sync.Mutex
	replica *replica
}

func startCache(ctx context.Context, database string) (_ *cache, err error) {
	c := &cache{secret: "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))}
	if c.verifier, err = standardwebhooks.NewWebhook(c.secret); err != nil {
		return nil, err
	}
	if c.replica, err = follow(ctx, database); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		_ = c.replica.conn.Close(ctx)
		return nil, err
	}
	c.url, c.server = "http://"+listener.Addr().String(), &http.Server{Handler: http.HandlerFunc(c.purge), ReadHeaderTimeout: time.Minute}
	go func() { _ = c.server.Serve(listener) }()
	return c, nil
}

func (c *cache) close() {
	_ = c.server.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.replica.conn.Close(context.Background())
}

// read returns the rows that the cache would serve.
func (c *cache) read(ctx context.Context) (rows, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.replica.catchUp(ctx)
	return maps.Clone(c.replica.rows), err
}

// purge answers 204 only once the old copy is gone: that answer is shapedrop's
// evidence.
func (c *cache) purge(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPurgeBody))
	if err != nil || c.verifier.Verify(body, r.Header) != nil {
		http.Error(w, "bad signature", http.StatusUnauthorized)
		return
	}
	var request struct{ Markers []notify.Marker }
	if err := json.Unmarshal(body, &request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if slices.ContainsFunc(request.Markers, func(m notify.Marker) bool { return m.Table == table }) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if err := c.replica.copyTable(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	w.WriteHeader(http.StatusNoContent)
}
