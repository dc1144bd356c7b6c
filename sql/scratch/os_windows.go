package scratch

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// account is who runs the server: on Windows, always the caller.
type account struct{}

func serverAccount() (account, error) { return account{}, nil }

func (account) attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func (account) chown(string) error { return nil }

func (account) canEnter(string) bool { return true }

// quit asks for an immediate shutdown. Windows has no signals, so Postgres
// emulates them, and pg_ctl sends them.
func quit(cmd *exec.Cmd) error {
	pgCtl := filepath.Join(filepath.Dir(cmd.Path), "pg_ctl")
	return exec.Command(pgCtl, "kill", "QUIT", strconv.Itoa(cmd.Process.Pid)).Run()
}

// watchdog is a job object, whose processes Windows ends when ours does.
type watchdog struct{ job windows.Handle }

func newWatchdog(string, account) (*watchdog, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		_ = windows.CloseHandle(job)
		return nil, err
	}
	return &watchdog{job: job}, nil
}

func (g *watchdog) watch(pid int) {
	handle, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
	if err == nil {
		_ = windows.AssignProcessToJobObject(g.job, handle)
		_ = windows.CloseHandle(handle)
	}
}

func (g *watchdog) forget() {}

func (g *watchdog) release() { _ = windows.CloseHandle(g.job) }
