//go:build unix

package scratch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// account is who runs the server. The zero value is the caller.
type account struct{ credential *syscall.Credential }

func serverAccount() (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return account{}, fmt.Errorf("root cannot run Postgres: run as another user, or add the user nobody: %w", err)
	}
	// Signed, since macOS numbers nobody -2.
	uid, uidErr := strconv.ParseInt(nobody.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(nobody.Gid, 10, 64)
	return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, errors.Join(uidErr, gidErr)
}

// attributes put a program in its own process group, so that Ctrl-C reaches
// only the caller, which can then stop things in order.
func (a account) attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Credential: a.credential}
}

func (a account) chown(path string) error {
	if a.credential == nil {
		return nil
	}
	return os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid))
}

// canEnter reports false if dir or a folder above it is closed to the account,
// either in the path as written or in the path with its links resolved.
func (a account) canEnter(dir string) bool {
	if a.credential == nil {
		return true
	}
	resolved, _ := filepath.EvalSymlinks(dir)
	for _, path := range []string{dir, resolved} {
		for ; path != filepath.Dir(path) && path != ""; path = filepath.Dir(path) {
			if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o001 == 0 {
				return false
			}
		}
	}
	return true
}

// quit asks for an immediate shutdown.
func quit(cmd *exec.Cmd) error { return cmd.Process.Signal(syscall.SIGQUIT) }

// watchdogScript reads, a line at a time, the pid of the program that is running.
// Its input closes when our process ends, even by SIGKILL. It then stops that
// program and deletes the folder $1.
const watchdogScript = `
trap '' HUP INT TERM
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -s QUIT "$pid"; then
	tries=0
	while [ $((tries += 1)) -le 50 ] && kill -0 "$pid"; do sleep 0.1; done
fi
rm -rf -- "$1"
`

// A watchdog cleans up after a caller that ended without calling Stop. Linux's
// parent-death signal would leave the files, and macOS has none.
type watchdog struct {
	shell *exec.Cmd
	input io.WriteCloser
}

func newWatchdog(dir string, a account) (*watchdog, error) {
	shell := exec.Command("/bin/sh", "-c", watchdogScript, "shapedrop-pg-guard", dir)
	shell.Dir, shell.SysProcAttr = "/", a.attributes()
	shell.Env = append(environment(), "PATH=/usr/bin:/bin:"+os.Getenv("PATH"))
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return &watchdog{shell: shell, input: input}, nil
}

func (g *watchdog) watch(pid int) { fmt.Fprintln(g.input, pid) }

// forget keeps the watchdog from signalling a process id that is free for reuse.
func (g *watchdog) forget() { fmt.Fprintln(g.input) }

func (g *watchdog) release() {
	_ = g.shell.Process.Kill()
	_ = g.shell.Wait()
}
