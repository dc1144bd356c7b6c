package testutil

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var binary struct {
	once sync.Once
	dir  string
	err  error
}

// Binary builds shapedrop, unless the build cache has it, and returns its path.
// SHAPEDROP_TEST_BINARY names one to use instead, such as an earlier release.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("SHAPEDROP_TEST_BINARY"); path != "" {
		return path
	}
	binary.once.Do(func() {
		if binary.dir, binary.err = os.MkdirTemp("", "shapedrop-bin-"); binary.err != nil {
			return
		}
		// Unlike go build, go run keeps what it links in the build cache, so only
		// the first package pays for that. Here it "runs" the program with cp.
		build := exec.Command("go", "run", "-buildvcs=false", "-exec", "cp", "github.com/shapedrop/shapedrop", binary.dir)
		if out, err := build.CombinedOutput(); err != nil {
			binary.err = fmt.Errorf("build shapedrop: %w\n%s", err, out)
		}
	})
	if binary.err != nil {
		t.Fatal(binary.err)
	}
	return filepath.Join(binary.dir, "shapedrop")
}

func removeBinary() {
	if binary.dir != "" {
		_ = os.RemoveAll(binary.dir)
	}
}

// Process is a running shapedrop. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	t      testing.TB
	output lockedBuffer
	done   chan struct{}
}

// Start runs the built binary in the background.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(Binary(t), args...), t: t, done: make(chan struct{})}
	p.Stdout, p.Stderr = &p.output, &p.output
	// A developer's own settings are meant for another database.
	p.Env = []string{}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "SHAPEDROP_") && !strings.HasPrefix(variable, "GOOSE_") ||
			strings.HasPrefix(variable, "SHAPEDROP_PG_") {
			p.Env = append(p.Env, variable)
		}
	}
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.Wait()
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("shapedrop %s:\n%s", args[0], p.Output())
		}
	})
	return p
}

// Output returns what it has written so far, to stdout and stderr.
func (p *Process) Output() string { return p.output.String() }

// AwaitOutput waits until it has written text that many times.
func (p *Process) AwaitOutput(text string, times int) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("shapedrop to say %q", text), func() bool { return strings.Count(p.Output(), text) >= times })
}

// Done is closed once it has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exits waits for it to end, and requires that exit code.
func (p *Process) Exits(code int) *Process {
	p.t.Helper()
	<-p.done
	if got := p.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("exit code %d, not %d", got, code)
	}
	return p
}

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.done
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
