package check

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// dependencyFolders are where package managers install. Any other ignored folder may
// hold a build of the branch's own migrations, which the base must not see.
var dependencyFolders = []string{"node_modules", "deps", "vendor", ".bundle", ".venv", "venv"}

// inCheckout calls use with the working folder's twin in a temporary checkout of the base.
// That is a clone, so the repository is only read.
func (g *gitBase) inCheckout(ctx context.Context, use func(dir string) error) error {
	where, err := g.git(ctx, "rev-parse", "--show-toplevel", "--show-prefix")
	if err != nil {
		return err
	}
	root, prefix, _ := strings.Cut(where, "\n")
	checkout, err := os.MkdirTemp("", "shapedrop-base-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(checkout) }()
	if _, err = g.git(ctx, "clone", "--quiet", "--shared", "--no-checkout", "--", root, checkout); err == nil {
		_, err = g.git(ctx, "-C", checkout, "checkout", "--quiet", "--detach", g.commit)
	}
	if err != nil {
		return fmt.Errorf("check %s out: %w", g.ref, err)
	}
	ignored, err := g.git(ctx, "-C", root, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(ignored, "\x00") {
		if slices.Contains(dependencyFolders, path.Base(name)) {
			// This fails for a package that the base does not have, and so does not need.
			_ = os.Symlink(filepath.Join(root, name), filepath.Join(checkout, name))
		}
	}
	return use(filepath.Join(checkout, prefix))
}

// addedFiles lists the files of the repository that the branch adds, committed or not.
func (g *gitBase) addedFiles(ctx context.Context) ([]string, error) {
	tracked, err := g.git(ctx, "diff", "--name-only", "--no-renames", "--diff-filter=A", "-z", g.commit)
	if err != nil {
		return nil, err
	}
	untracked, err := g.git(ctx, "ls-files", "--others", "--exclude-standard", "--full-name", "-z", ":/")
	return strings.FieldsFunc(tracked+untracked, func(r rune) bool { return r == 0 }), err
}
