package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const portAttempts = 10

var errPortTaken = errors.New("the port is in use")

// launchOn starts the server on the port that pick returns. Postgres cannot be
// handed an open socket, so another program may take the port first.
func (s *Server) launchOn(ctx context.Context, pick func() (int, error)) error {
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		port, err := pick()
		if err == nil {
			err = s.launch(ctx, port)
		}
		switch {
		case errors.Is(err, errPortTaken):
			return none, err
		case err != nil:
			return none, backoff.Permanent(err)
		}
		// A restart must not write the field: other goroutines may be calling URL.
		if s.port != port {
			s.port = port
		}
		return none, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)), backoff.WithMaxTries(portAttempts))
	return err
}

func (s *Server) launch(ctx context.Context, port int) (err error) {
	sockets, addresses := "", loopback
	if s.socket {
		sockets, addresses = s.home.dir, ""
	}
	args := []string{"-D", s.DataDir(), "-c", "unix_socket_directories=" + sockets, "-c", "listen_addresses=" + addresses}
	for name, value := range s.settings {
		args = append(args, "-c", name+"="+value)
	}
	if s.process, err = s.start(s.command("postgres", append(args, "-p", strconv.Itoa(port))...)); err != nil {
		return err
	}
	for !s.ready() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.process.exited:
			output := s.process.output()
			if saysPortTaken(output) {
				return fmt.Errorf("the throwaway Postgres cannot listen on port %d: %w", port, errPortTaken)
			}
			return fmt.Errorf("the throwaway Postgres did not start: %s", output)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// saysPortTaken has only the log's words to go by: postgres exits with 1 whatever
// kept it from starting. They are in English, since it runs under LC_ALL=C.
func saysPortTaken(log string) bool { return strings.Contains(log, "could not bind") }

// ready reads the status line of postmaster.pid, as pg_ctl does. A trial
// connection could reach another server that took the port first.
func (s *Server) ready() bool {
	const pidLine, statusLine = 0, 7
	text, _ := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	if len(lines) <= statusLine || strings.TrimSpace(lines[pidLine]) != strconv.Itoa(s.process.cmd.Process.Pid) {
		return false
	}
	return strings.TrimSpace(lines[statusLine]) == "ready"
}

func (s *Server) halt() {
	if s.process != nil {
		s.process.stop()
	}
}
