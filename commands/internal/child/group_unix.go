//go:build unix

package child

import (
	"os/exec"
	"syscall"
)

// KillWhole has the end of a command's context kill the processes that it has started too.
func KillWhole(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}
