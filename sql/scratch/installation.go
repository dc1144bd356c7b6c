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
)

// maxCopied bounds the files that usableBinDir copies. A Postgres
// installation has a few thousand.
const maxCopied = 100_000

// usableBinDir returns a folder from which the server's account can run binDir's
// programs. An installation that it cannot enter, under /root say, is copied into
// the home whole, since Postgres finds its other files relative to its programs.
func (h *home) usableBinDir(ctx context.Context, binDir string) (string, error) {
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
		if files++; files > maxCopied {
			return fmt.Errorf("it holds more than %d files", maxCopied)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name, err := filepath.Rel(from, path)
		if err != nil {
			return err
		}
		// A file that is not world-readable is left out, so the copy gives nothing away.
		unwanted := filepath.Dir(name) == "." && !slices.Contains(parts, name)
		if name != "." && (unwanted || info.Mode().Perm()&0o004 == 0) {
			if entry.IsDir() {
				return filepath.SkipDir
			}
			return nil
		}
		return errors.Join(ctx.Err(), h.linkOrCopy(path, filepath.Join(to, name), info.Mode()))
	})
	copied := filepath.Join(to, filepath.Base(binDir))
	if err == nil {
		_, err = os.Stat(filepath.Join(copied, "postgres"))
	}
	if err != nil {
		return "", fmt.Errorf("root cannot run Postgres, and user nobody cannot use %s: "+
			"run as another user, or set %s to an installation that all may read: %w", from, binDirVariable, err)
	}
	return copied, nil
}

// linkOrCopy makes a hard link where it can, which is within one file system.
func (h *home) linkOrCopy(from, to string, mode fs.FileMode) error {
	switch {
	case mode.IsDir():
		if err := os.Mkdir(to, 0o700); err != nil {
			return err
		}
		return h.account.chown(to)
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
