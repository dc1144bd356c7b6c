// Package scratch starts a throwaway Postgres that is ready for logical
// replication, is reached from this machine only, and leaves nothing behind.
//
// Every role needs a password, and the superuser's is random. The server gets
// none of the caller's environment, but it is no sandbox: a superuser can do
// what the server's account can. That is the caller's, or "nobody" for root.
//
//	scratch.go       Start, and a Server's life
//	find.go          finding an installed Postgres
//	fetch.go         downloading one if there is none
//	installation.go  copying one that the server's account cannot enter
//	home.go          the server's private folder
//	launch.go        starting postgres, and waiting until it is ready
//	process.go       running and stopping one of Postgres's programs
//	address.go       its port or socket
//	url.go           its connection URL
//	os_*.go          the server's account, and cleaning up if the caller dies
package scratch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
)

// Options adjusts a server. The zero value is fine.
type Options struct {
	// BinDir holds initdb and postgres. If empty, FindBinDir chooses, and if it
	// finds none Postgres is downloaded once into the user's cache folder.
	BinDir string
	// Settings override the server's configuration, such as "fsync": "on".
	Settings map[string]string
	// Socket has the server listen on a Unix socket in its private folder, which
	// is quicker and opens no port. Where that cannot be done, it uses loopback.
	Socket bool
	// Progress, if set, is told of a slow step such as the download.
	Progress func(message string)
	// Init, if set, takes initdb's place. It creates dataDir with a cluster whose
	// superuser is "postgres", and returns that role's password.
	Init func(dataDir string) (password string, err error)
}

// Server is a running throwaway Postgres. Restart and Stop must not be called
// at the same time.
type Server struct {
	home     *home
	binDir   string
	password string
	settings map[string]string
	socket   bool
	port     int
	process  *process
}

// Start creates a cluster and starts it. The context bounds only the start,
// and the caller must call Stop. Should the program end first, on a signal for
// example, the server ends too and, except on Windows, its files are deleted.
func Start(ctx context.Context, options Options) (*Server, error) {
	binDir, err := chooseBinDir(ctx, options)
	if err != nil {
		return nil, err
	}
	s := &Server{password: rand.Text(), socket: options.Socket, settings: map[string]string{
		"wal_level":        "logical",
		"fsync":            "off",
		"full_page_writes": "off",
	}}
	maps.Copy(s.settings, options.Settings)
	if options.Init == nil {
		return s.create(ctx, binDir, s.initdb)
	}
	return s.create(ctx, binDir, func(context.Context) (err error) {
		if s.password, err = options.Init(s.DataDir()); err != nil {
			return err
		}
		return filepath.WalkDir(s.DataDir(), func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, s.home.account.chown(path))
		})
	})
}

// StartStandby starts a physical standby that streams from s, with the same
// roles and settings. The caller must call its Stop.
func (s *Server) StartStandby(ctx context.Context) (*Server, error) {
	standby := &Server{password: s.password, socket: s.socket, settings: s.settings}
	return standby.create(ctx, s.binDir, func(ctx context.Context) error {
		backup := standby.command("pg_basebackup", "--pgdata", standby.DataDir(),
			"--host", s.host(), "--port", strconv.Itoa(s.port), "--username", superuser,
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-password")
		backup.Env = append(backup.Env, "PGPASSWORD="+s.password)
		return standby.run(ctx, backup)
	})
}

// create makes the server's folder, has fill write the data directory, and
// starts the server.
func (s *Server) create(ctx context.Context, binDir string, fill func(context.Context) error) (_ *Server, err error) {
	if s.home, err = newHome(); err != nil {
		return nil, fmt.Errorf("cannot make a folder for a throwaway Postgres: %w", err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	if s.binDir, err = s.home.usableBinDir(ctx, binDir); err != nil {
		return nil, err
	}
	if err := fill(ctx); err != nil {
		return nil, err
	}
	s.socket = s.socket && fitsSocket(s.home.dir)
	// A socket gets a free port's number too: SQL that connects back to
	// current_setting('port') must not find another server there.
	if err := s.launchOn(ctx, freePort); err != nil {
		return nil, err
	}
	return s, nil
}

// initdb runs for every cluster. Plain copies of a cached one would share a system
// identifier, which is how shapedrop tells one cluster from another.
func (s *Server) initdb(ctx context.Context) error {
	passwordFile := filepath.Join(s.home.dir, "password")
	if err := s.home.write(passwordFile, s.password); err != nil {
		return err
	}
	err := s.run(ctx, s.command("initdb", "--pgdata", s.DataDir(),
		"--username", superuser, "--pwfile", passwordFile, "--auth=scram-sha-256",
		"--encoding=UTF8", "--no-locale", "--no-sync"))
	return errors.Join(err, os.Remove(passwordFile))
}

// BinDir is the folder of the server's programs.
func (s *Server) BinDir() string { return s.binDir }

// DataDir is the cluster's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.home.dir, "data") }

// Restart stops the server as a crash would, and starts it on the same port.
func (s *Server) Restart(ctx context.Context) error {
	s.halt()
	return s.launchOn(ctx, func() (int, error) { return s.port, nil })
}

// Stop ends the server and deletes its files. It is safe to repeat.
func (s *Server) Stop() error {
	s.halt()
	return s.home.remove()
}
