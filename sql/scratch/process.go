package scratch

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	// quitTimeout is how long a program has to end by itself before it is killed.
	quitTimeout = 20 * time.Second
	// maxOutput is how much of a program's last output goes into an error.
	maxOutput = 2000
)

// process is one of Postgres's programs, running.
type process struct {
	cmd    *exec.Cmd
	log    *os.File
	offset int64 // where its output starts in log
	exited chan struct{}
	err    error // set once exited is closed
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.binDir, program), args...)
	cmd.Dir, cmd.SysProcAttr = s.home.dir, s.home.account.attributes()
	cmd.Env = append(environment(), "HOME="+s.home.dir)
	cmd.Stdout, cmd.Stderr = s.home.log, s.home.log
	return cmd
}

// environment holds only what a program needs in order to load. The caller's
// own has credentials, which SQL on the server could read or connect with.
func environment() []string {
	// Given a time zone, initdb does not search every zone for the system's.
	env := []string{"LC_ALL=C", "TZ=UTC"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT", "COMSPEC"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func (s *Server) start(cmd *exec.Cmd) (*process, error) {
	offset, err := s.home.log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start a throwaway Postgres: %w", err)
	}
	p := &process{cmd: cmd, log: s.home.log, offset: offset, exited: make(chan struct{})}
	s.home.watchdog.watch(cmd.Process.Pid)
	go func() {
		p.err = cmd.Wait()
		s.home.watchdog.forget()
		close(p.exited)
	}()
	return p, nil
}

// run runs a program to its end.
func (s *Server) run(ctx context.Context, cmd *exec.Cmd) error {
	p, err := s.start(cmd)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		p.stop()
		return ctx.Err()
	case <-p.exited:
	}
	if p.err != nil {
		return fmt.Errorf("%s: %w: %s", cmd.Path, p.err, p.output())
	}
	return nil
}

// stop tries an immediate shutdown before a kill, which would leak shared memory.
func (p *process) stop() {
	select {
	case <-p.exited:
		return
	default:
	}
	if quit(p.cmd) == nil {
		select {
		case <-p.exited:
			return
		case <-time.After(quitTimeout):
		}
	}
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) output() string {
	end, _ := p.log.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(p.log, max(p.offset, end-maxOutput), maxOutput))
	return strings.TrimSpace(string(text))
}
