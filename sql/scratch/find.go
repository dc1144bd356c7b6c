package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

const (
	binDirVariable = "SHAPEDROP_PG_BINDIR"

	oldestVersion, newestVersion = 14, 18
)

var (
	errNotFound = fmt.Errorf("no Postgres server of version %d to %d is installed", oldestVersion, newestVersion)

	versionPattern = regexp.MustCompile(`\(PostgreSQL\) ([0-9]{1,3})`)
)

// FindBinDir returns the folder that holds Postgres's server programs:
// SHAPEDROP_PG_BINDIR if it is set, or else the first with a version from 14 to
// 18 on PATH, named by pg_config, in a packager's usual place, or downloaded
// earlier. It downloads nothing.
func FindBinDir(ctx context.Context) (string, error) {
	dir, err := find(ctx, packagerDirs())
	if errors.Is(err, errNotFound) {
		return "", fmt.Errorf("%w: %s", err, installAdvice())
	}
	return dir, err
}

func chooseBinDir(ctx context.Context, options Options) (string, error) {
	if options.BinDir != "" {
		return checkBinDir(ctx, options.BinDir)
	}
	return findOrFetch(ctx, packagerDirs(), options.Progress)
}

func find(ctx context.Context, lastResorts []string) (string, error) {
	if dir := os.Getenv(binDirVariable); dir != "" {
		dir, err := checkBinDir(ctx, dir)
		if err != nil {
			return "", fmt.Errorf("%s: %w", binDirVariable, err)
		}
		return dir, nil
	}
	// A relative entry is skipped: it would run whatever is in the current folder.
	firstUsable := func(dirs ...string) string {
		for _, dir := range dirs {
			if !filepath.IsAbs(dir) {
				continue
			}
			if dir, version, err := inspect(ctx, dir); err == nil && version >= oldestVersion && version <= newestVersion {
				return dir
			}
		}
		return ""
	}
	if dir := firstUsable(filepath.SplitList(os.Getenv("PATH"))...); dir != "" {
		return dir, nil
	}
	configured, _ := exec.CommandContext(ctx, "pg_config", "--bindir").Output()
	if dir := firstUsable(append([]string{strings.TrimSpace(string(configured))}, lastResorts...)...); dir != "" {
		return dir, nil
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	return "", errNotFound
}

// checkBinDir checks a folder that the user named, which may hold a version newer
// than any that we know.
func checkBinDir(ctx context.Context, dir string) (string, error) {
	resolved, version, err := inspect(ctx, dir)
	if err != nil {
		return "", fmt.Errorf("%s holds no working Postgres server: name the folder with initdb and postgres: %w",
			dir, errors.Join(err, ctx.Err()))
	}
	if version < oldestVersion {
		return "", fmt.Errorf("%s holds Postgres %d: name a folder with %d or later", dir, version, oldestVersion)
	}
	return resolved, nil
}

// inspect returns the folder of dir's server programs, with links resolved, and
// their major version.
func inspect(ctx context.Context, dir string) (string, int, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", 0, err
	}
	initdb, err := exec.LookPath(filepath.Join(dir, "initdb"))
	if err != nil {
		return "", 0, err
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil {
		return "", 0, err
	}
	// Asking postgres rules out Homebrew's libpq, which has initdb but no server.
	dir = filepath.Dir(initdb)
	ask := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version")
	ask.Env = environment()
	banner, err := ask.Output()
	if err != nil {
		return "", 0, err
	}
	version, err := parseVersion(string(banner))
	return dir, version, err
}

func parseVersion(banner string) (int, error) {
	match := versionPattern.FindStringSubmatch(banner)
	if match == nil {
		return 0, fmt.Errorf("postgres --version printed %.80q", banner)
	}
	return strconv.Atoi(match[1])
}

// packagerDirs lists where packagers put the server, newest version first.
func packagerDirs() []string {
	var dirs []string
	for version := newestVersion; version >= oldestVersion; version-- {
		for _, pattern := range []string{
			"/usr/lib/postgresql/%d/bin",                          // Debian, Ubuntu
			"/usr/pgsql-%d/bin",                                   // RHEL, Fedora
			"/usr/libexec/postgresql%d",                           // Alpine
			"/opt/homebrew/opt/postgresql@%d/bin",                 // Homebrew, Apple silicon
			"/usr/local/opt/postgresql@%d/bin",                    // Homebrew, Intel
			"/home/linuxbrew/.linuxbrew/opt/postgresql@%d/bin",    // Homebrew, Linux
			"/Applications/Postgres.app/Contents/Versions/%d/bin", // Postgres.app
			`C:\Program Files\PostgreSQL\%d\bin`,                  // the Windows installer
		} {
			dirs = append(dirs, fmt.Sprintf(pattern, version))
		}
	}
	return append(dirs, filepath.Join(fetchedDir(), "bin"))
}

func installAdvice() string {
	command := "sudo apt-get install postgresql"
	switch {
	case runtime.GOOS == "darwin":
		command = fmt.Sprintf("brew install postgresql@%d", newestVersion)
	case runtime.GOOS == "windows":
		command = fmt.Sprintf("winget install PostgreSQL.PostgreSQL.%d", newestVersion)
	case exists("/etc/redhat-release"):
		command = "sudo dnf install postgresql-server"
	case exists("/etc/alpine-release"):
		command = "sudo apk add postgresql"
	}
	return fmt.Sprintf("run `%s`, or set %s to the folder with initdb and postgres", command, binDirVariable)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
