package testutil

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy stands between a client and a test's database, to break the line.
type Proxy struct {
	// URL is the database's, by way of the proxy.
	URL string

	mu    sync.Mutex
	lines []*line
}

type line struct {
	client, server net.Conn
	stalled        atomic.Bool
}

// NewProxy starts one on loopback for the length of the test.
func NewProxy(t testing.TB, db *DB) *Proxy {
	t.Helper()
	address, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	upstream := address.Host
	address.Host = listener.Addr().String()
	p := &Proxy{URL: address.String()}
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", upstream)
			if err != nil {
				_ = client.Close()
				continue
			}
			l := &line{client: client, server: server}
			p.mu.Lock()
			p.lines = append(p.lines, l)
			p.mu.Unlock()
			go l.carry(client, server)
			go l.carry(server, client)
		}
	}()
	return p
}

func (l *line) carry(from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.stalled.Load() {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			_ = to.Close()
			return
		}
	}
}

// Cut closes every connection made so far. New ones work.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lines {
		_, _ = l.client.Close(), l.server.Close()
	}
	p.lines = nil
}

// Stall makes every connection so far go silent, both ways, and stay open. New
// ones work.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lines {
		l.stalled.Store(true)
	}
}
