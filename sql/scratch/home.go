package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// home is the private folder that holds all of one server's files, and is its $HOME.
type home struct {
	dir      string
	account  account
	watchdog *watchdog
	log      *os.File
}

func newHome() (_ *home, err error) {
	h := &home{}
	if h.account, err = serverAccount(); err != nil {
		return nil, err
	}
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	if !h.account.canEnter(parent) {
		parent = "/tmp"
	}
	if h.dir, err = os.MkdirTemp(parent, "shapedrop-pg-"); err != nil {
		return nil, fmt.Errorf("%w: set TMPDIR to a folder that can be written", err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, h.remove())
		}
	}()
	if h.log, err = os.OpenFile(filepath.Join(h.dir, "log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	if err := h.account.chown(h.dir); err != nil {
		return nil, err
	}
	if h.watchdog, err = newWatchdog(h.dir, h.account); err != nil {
		return nil, err
	}
	return h, nil
}

// write creates a file that only the server's account can read.
func (h *home) write(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close(), h.account.chown(path))
}

func (h *home) remove() error {
	if h.log != nil {
		_ = h.log.Close()
	}
	err := os.RemoveAll(h.dir)
	if h.watchdog != nil {
		h.watchdog.release()
		h.watchdog = nil
	}
	return err
}
