//go:build linux

package realzero

import (
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// isolatedVariable is set in the process that Isolate starts.
const isolatedVariable = "SHAPEDROP_TEST_ISOLATED"

// Isolate runs the test again, alone, in a process whose network has only a loopback
// interface. It returns true in that process. In this one it returns false once
// the other has ended, and the test should then return.
func Isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		if err := raiseLoopback(); err != nil {
			t.Fatal(err)
		}
		return true
	}
	// This test, and those of its subtests that -run asks for.
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	if asked := strings.Split(flag.Lookup("test.run").Value.String(), "/"); len(asked) > len(levels) {
		levels = append(levels, asked[len(levels):]...)
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.run="+strings.Join(levels, "/"),
		"-test.short="+flag.Lookup("test.short").Value.String(), "-test.timeout="+flag.Lookup("test.timeout").Value.String())
	child.Env = append(os.Environ(), isolatedVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		// The user stays the same, since Postgres refuses to run as root.
		child.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		child.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN}
	}
	output, err := child.CombinedOutput()
	t.Logf("in its own network namespace:\n%s", output)
	switch {
	case err != nil:
		t.Fatal(err)
	case strings.Contains(string(output), "--- SKIP: "+t.Name()+" "):
		t.SkipNow()
	case !strings.Contains(string(output), "--- PASS: "+t.Name()+" "):
		t.Fatal("the test did not run")
	}
	return false
}

// checkIsolated fails unless nothing outside could reach a port of this process's.
func checkIsolated() error {
	interfaces, err := net.Interfaces()
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 && each.Flags&net.FlagLoopback == 0 {
			return errors.New("this process has a network, and Zero binds every interface: call realzero.Isolate first")
		}
	}
	return err
}

func raiseLoopback() error {
	if err := checkIsolated(); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err == nil {
		request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	return errors.Join(err, unix.Close(socket))
}
