package scratch

import (
	"fmt"
	"net"
	"path/filepath"
	"runtime"
	"strings"
)

const loopback = "127.0.0.1"

// host is the server's address, or the folder of its socket.
func (s *Server) host() string {
	if s.socket {
		return s.home.dir
	}
	return loopback
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return 0, fmt.Errorf("no free port for a throwaway Postgres: %w", err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// fitsSocket reports whether Postgres can listen in dir. A socket's path holds
// only some 100 bytes, and not every file system has sockets, so it tries.
func fitsSocket(dir string) bool {
	// The server and its clients would read a path with a comma as a list of paths.
	if runtime.GOOS == "windows" || strings.Contains(dir, ",") {
		return false
	}
	listener, err := net.Listen("unix", filepath.Join(dir, ".s.PGSQL.65535"))
	return err == nil && listener.Close() == nil
}
