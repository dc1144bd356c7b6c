package testutil

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Standby starts a physical standby of db's cluster, and returns the same
// database there. Its Cluster is the standby.
func (db *DB) Standby() *DB {
	db.t.Helper()
	server, err := db.Cluster.StartStandby(db.t.Context())
	require.NoError(db.t, err)
	cluster := &Cluster{Server: server}
	db.t.Cleanup(func() { require.NoError(db.t, cluster.stop()) })
	return cluster.asApp(db.t, db.Name, Open(db.t, cluster.URL(db.Name)))
}

// AwaitReplay waits until the standby db has replayed all that primary has written.
func (db *DB) AwaitReplay(primary *DB) {
	db.t.Helper()
	position := primary.Value("SELECT pg_current_wal_flush_lsn()")
	Eventually(db.t, "the standby to catch up", func() bool {
		return db.Value("SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", position) == "t"
	})
}

// Promote makes the standby db a primary.
func (db *DB) Promote() {
	db.t.Helper()
	require.Equal(db.t, "t", db.Admin.Value("SELECT pg_promote()"), "the standby was not promoted")
}

// NewTLSDB creates a database on a cluster of its own, where app can connect
// only over TLS. Its URL has sslmode=verify-full and an sslrootcert.
func NewTLSDB(t testing.TB) *DB {
	t.Helper()
	db := NewCluster(t, nil).NewDB(t)
	certificate, key := selfSigned(t)
	// The server writes the files, so that they are its own even if we are root.
	for name, text := range map[string]string{
		"server.crt":  certificate,
		"server.key":  key,
		"pg_hba.conf": "hostnossl all app all reject\nhost all,replication all all scram-sha-256",
	} {
		db.Admin.Exec(fmt.Sprintf(
			`COPY (SELECT string_to_table('%s', E'\n')) TO PROGRAM 'umask 077; cat > %s'`, text, name))
	}
	db.Admin.Exec("ALTER SYSTEM SET ssl = on")
	require.NoError(t, db.Cluster.Restart(t.Context()))
	db.Admin.Pool.Reset()

	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	root := filepath.Join(Dir(t, map[string]string{"root.crt": certificate}), "root.crt")
	address.RawQuery = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {root}}.Encode()
	secure := Open(t, address.String())
	secure.Name, secure.Admin, secure.Cluster = db.Name, db.Admin, db.Cluster
	return secure
}

func selfSigned(t testing.TB) (certificate, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "shapedrop test"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}
