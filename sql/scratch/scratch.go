// Package scratch starts a throwaway Postgres that is ready for logical
// replication, listens on loopback only, and leaves nothing behind.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Options adjusts a server. The zero value is fine.
type Options struct {
	// BinDir holds initdb and postgres. If empty, FindBinDir chooses.
	BinDir string
	// Settings override the server's configuration, such as "fsync": "on".
	Settings map[string]string
}

// Server is a running throwaway Postgres.
type Server struct {
	dir, binDir string
	port        int
	args        []string
	attr        *syscall.SysProcAttr
	process     *exec.Cmd
	exited      chan struct{}
}

// FindBinDir returns the folder that holds Postgres's server programs.
func FindBinDir(ctx context.Context) (string, error) {
	if dir := os.Getenv("SHAPEDROP_PG_BINDIR"); dir != "" {
		return dir, nil
	}
	out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output()
	if err != nil {
		return "", fmt.Errorf("no Postgres found: install it, or set SHAPEDROP_PG_BINDIR: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Start creates a cluster and starts it. The caller must call Stop.
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	s := &Server{binDir: options.BinDir, attr: &syscall.SysProcAttr{Setpgid: true}}
	if s.binDir == "" {
		if s.binDir, err = FindBinDir(ctx); err != nil {
			return nil, err
		}
	}
	if s.dir, err = os.MkdirTemp("", "shapedrop-pg-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return nil, err
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(s.dir, uid, gid); err != nil {
			return nil, err
		}
	}
	initdb := exec.CommandContext(ctx, filepath.Join(s.binDir, "initdb"),
		"-D", s.DataDir(), "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "-N")
	initdb.Dir, initdb.SysProcAttr = s.dir, s.attr
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, out)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.port = listener.Addr().(*net.TCPAddr).Port
	_ = listener.Close()
	s.args = []string{"-D", s.DataDir(), "-p", strconv.Itoa(s.port), "-c", "unix_socket_directories=",
		"-c", "listen_addresses=127.0.0.1", "-c", "wal_level=logical", "-c", "fsync=off"}
	for name, value := range options.Settings {
		s.args = append(s.args, "-c", name+"="+value)
	}
	return s, s.launch(ctx)
}

func (s *Server) launch(ctx context.Context) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.Command(filepath.Join(s.binDir, "postgres"), s.args...)
	process.Dir, process.SysProcAttr, process.Stderr = s.dir, s.attr, log
	if err := process.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() { _ = process.Wait(); close(exited) }()
	for {
		if conn, err := pgconn.Connect(ctx, s.URL("postgres")); err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-exited:
			out, _ := os.ReadFile(log.Name())
			return fmt.Errorf("postgres did not start: %s", out)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// URL connects to database as the superuser.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", s.port, database)
}

// BinDir is the folder of the server's programs.
func (s *Server) BinDir() string { return s.binDir }

// DataDir is the cluster's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.dir, "data") }

// Restart stops the server as a crash would, and starts it on the same port.
func (s *Server) Restart(ctx context.Context) error {
	s.halt()
	return s.launch(ctx)
}

// Stop ends the server and deletes its files.
func (s *Server) Stop() error {
	s.halt()
	return os.RemoveAll(s.dir)
}

func (s *Server) halt() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT)
		<-s.exited
	}
}
