//go:build !unix

package child

import "os/exec"

// KillWhole does nothing where there are no process groups: only the command itself is killed.
func KillWhole(*exec.Cmd) {}
