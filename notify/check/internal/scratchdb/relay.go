package scratchdb

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/url"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// Relay is another program's way into the scratch database: a port on the loopback
// address, which every driver can use. It shows whether the program came at all.
type Relay struct {
	// URL holds the password. TLS says that the server behind it takes TLS.
	URL string
	TLS bool

	listener net.Listener
	used     atomic.Bool
}

// NewRelay leads to where conn does, as the role that migrates.
func (db *DB) NewRelay(ctx context.Context, conn *pgx.Conn) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	config, wire := db.Config, conn.PgConn().Conn()
	// SQLAlchemy refuses the shorter scheme.
	address := url.URL{Scheme: "postgresql", User: url.UserPassword(config.User, config.Password), Host: listener.Addr().String(), Path: "/" + config.Database}
	r := &Relay{URL: address.String(), listener: listener}
	_, r.TLS = wire.(*tls.Conn)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			r.used.Store(true)
			go pass(ctx, client, wire.RemoteAddr())
		}
	}()
	return r, nil
}

func pass(ctx context.Context, client net.Conn, to net.Addr) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, to.Network(), to.String())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// Close takes no more connections, and reports whether there was any.
func (r *Relay) Close() (used bool) {
	_ = r.listener.Close()
	return r.used.Load()
}
