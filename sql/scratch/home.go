package scratch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// maxMirrored bounds the files that reach links or copies. A Postgres
// installation has a few thousand.
const maxMirrored = 100_000

// home is the private folder that holds all of one server's files.
type home struct {
	dir     string
	root    *os.Root
	account account
	guard   *guard
	log     *os.File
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
	if h.root, err = os.OpenRoot(h.dir); err != nil {
		return nil, err
	}
	if h.log, err = os.OpenFile(filepath.Join(h.dir, "log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	if err := h.account.give(h.dir); err != nil {
		return nil, err
	}
	if h.guard, err = newGuard(h.dir, h.account); err != nil {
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
	return errors.Join(err, file.Close(), h.account.give(path))
}

func (h *home) remove() error {
	if h.log != nil {
		_ = h.log.Close()
	}
	if h.root != nil {
		h.removeDatabases()
		_ = h.root.Close()
	}
	err := os.RemoveAll(h.dir)
	if h.guard != nil {
		h.guard.release()
		h.guard = nil
	}
	return err
}

// removeDatabases deletes most of the files, side by side. It goes through root,
// since the server's account could have put a link in a folder's place.
func (h *home) removeDatabases() {
	folders, _ := fs.Glob(h.root.FS(), "data/base/*")
	var removals sync.WaitGroup
	for _, folder := range append(folders, "data/pg_wal") {
		removals.Go(func() { _ = h.root.RemoveAll(folder) })
	}
	removals.Wait()
}

// reach returns a folder from which the server's account can run binDir's
// programs. An installation that it cannot get to, under /root say, is mirrored
// into the home: Postgres finds its files relative to its programs.
func (h *home) reach(ctx context.Context, binDir string) (string, error) {
	if h.account.canEnter(binDir) {
		return binDir, nil
	}
	from, to := filepath.Dir(binDir), filepath.Join(h.dir, "install")
	parts := []string{".", filepath.Base(binDir), "lib", "lib64", "share"}
	files := 0
	err := filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if files++; files > maxMirrored {
			return fmt.Errorf("it holds more than %d files", maxMirrored)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name, err := filepath.Rel(from, path)
		if err != nil {
			return err
		}
		// What is private where it lies is not shown to the server either.
		unwanted := filepath.Dir(name) == "." && !slices.Contains(parts, name)
		if name != "." && (unwanted || info.Mode().Perm()&0o004 == 0) {
			if entry.IsDir() {
				return filepath.SkipDir
			}
			return nil
		}
		return errors.Join(ctx.Err(), h.mirror(path, filepath.Join(to, name), info.Mode()))
	})
	mirrored := filepath.Join(to, filepath.Base(binDir))
	if err == nil {
		_, err = os.Stat(filepath.Join(mirrored, "postgres"))
	}
	if err != nil {
		return "", fmt.Errorf("root cannot run Postgres, and user nobody cannot use %s: "+
			"run as another user, or set %s to an installation that all may read: %w", from, binDirVariable, err)
	}
	return mirrored, nil
}

func (h *home) mirror(from, to string, mode fs.FileMode) error {
	switch {
	case mode.IsDir():
		if err := os.Mkdir(to, 0o700); err != nil {
			return err
		}
		return h.account.give(to)
	case mode&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case !mode.IsRegular() || os.Link(from, to) == nil:
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return errors.Join(err, copied.Chmod(mode.Perm()), copied.Close())
}
