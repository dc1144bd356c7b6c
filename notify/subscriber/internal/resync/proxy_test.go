package resync_test

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// trap stops a client at an exact statement. Once it has passed on each of the
// texts, in order and on any connection, it holds back all else until opened.
type trap struct {
	mu     sync.Mutex
	texts  []string
	sprung chan struct{}
	opened chan struct{}
	// connections counts those accepted so far, and moved their bytes, both ways.
	connections, moved atomic.Int64
	// cut, set before opening, drops what was held back.
	cut bool
}

func newTrap(texts ...string) *trap {
	return &trap{texts: texts, sprung: make(chan struct{}), opened: make(chan struct{})}
}

// before puts the trap in front of db, and returns the URL that leads through it.
func (p *trap) before(t testing.TB, db *testutil.DB) string {
	t.Helper()
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func(host string) {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connections.Add(1)
			go p.relay(client, host)
		}
	}(address.Host)
	address.Host = listener.Addr().String()
	return address.String()
}

func (p *trap) relay(client net.Conn, host string) {
	defer client.Close()
	server, err := net.Dial("tcp", host)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(io.MultiWriter(p, client), server)
		client.Close()
	}()
	buffer := make([]byte, 1<<16)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		p.moved.Add(int64(n))
		if p.holds(buffer[:n]) {
			if <-p.opened; p.cut {
				return
			}
		}
		if _, err := server.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// Write counts what a server sends.
func (p *trap) Write(data []byte) (int, error) {
	p.moved.Add(int64(len(data)))
	return len(data), nil
}

// holds reports whether data comes after the last of the texts.
func (p *trap) holds(data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.texts) == 0 {
		return true
	}
	if bytes.Contains(data, []byte(p.texts[0])) {
		if p.texts = p.texts[1:]; len(p.texts) == 0 {
			close(p.sprung)
		}
	}
	return false
}
