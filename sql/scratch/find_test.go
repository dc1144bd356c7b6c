//go:build unix

package scratch

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// writeFiles writes executables that all may read.
func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	}
	require.NoError(t, openToAll(dir))
}

// wrappers returns a small installation that hands over to the real one.
func wrappers(t *testing.T) map[string]string {
	t.Helper()
	// Root's server cannot enter every installation, and BinDir is one that it can.
	binDir := start(t, Options{}).BinDir()
	files := map[string]string{}
	for _, program := range []string{"initdb", "postgres", "pg_ctl"} {
		files["bin/"+program] = fmt.Sprintf("#!/bin/sh\nexec '%s/%s' \"$@\"\n", binDir, program)
	}
	return files
}

func TestFind(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	at := func(name string) string { return filepath.Join(root, name) }
	for name, version := range map[string]string{"v13": "13.4", "v14": "14.2", "v18": "18.1 (Debian 18.1-1)", "v19": "19beta1"} {
		writeFiles(t, at(name), map[string]string{
			"initdb":   "#!/bin/sh\n",
			"postgres": "#!/bin/sh\necho 'postgres (PostgreSQL) " + version + "'\n",
		})
	}
	writeFiles(t, root, map[string]string{
		"client/psql":      "#!/bin/sh\n",
		"client/pg_config": "#!/bin/sh\necho " + at("client") + "\n",
		"libpq/initdb":     "#!/bin/sh\n",
		"config/pg_config": "#!/bin/sh\necho " + at("v14") + "\n",
		"links/psql":       "",
	})
	require.NoError(t, os.Symlink(at("v18/initdb"), at("links/initdb")))
	t.Chdir(root)

	for _, c := range []struct {
		name, setting, path string
		dirs                []string
		want, problem       string
	}{
		{name: "the setting comes first", setting: at("v14"), path: at("v18"), want: "v14"},
		{name: "the setting may be relative", setting: "v14", want: "v14"},
		{name: "the setting may be newer than we know", setting: at("v19"), want: "v19"},
		{name: "an old setting is refused", setting: at("v13"), path: at("v18"), problem: "holds Postgres 13"},
		{name: "a wrong setting is not passed over", setting: at("client"), path: at("v18"), problem: "SHAPEDROP_PG_BINDIR: " + at("client")},
		{name: "PATH comes before pg_config", path: at("config") + ":" + at("v18"), want: "v18"},
		{name: "a link is followed", path: at("links"), want: "v18"},
		{name: "pg_config comes before the usual places", path: at("config"), dirs: []string{at("v18")}, want: "v14"},
		{name: "clients are passed over", path: at("client") + ":" + at("libpq"), dirs: []string{at("none"), at("v14")}, want: "v14"},
		{name: "other versions are passed over", path: at("v13") + ":" + at("v19") + ":" + at("v14"), want: "v14"},
		{name: "a relative PATH is passed over", path: "v18", problem: "no Postgres server"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv(binDirVariable, c.setting)
			t.Setenv("PATH", c.path)
			dir, err := find(t.Context(), c.dirs)
			if c.problem != "" {
				require.ErrorContains(t, err, c.problem)
				return
			}
			require.NoError(t, err)
			require.Equal(t, at(c.want), dir)
		})
	}
}

func FuzzParseVersion(f *testing.F) {
	for _, seed := range []string{"postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n", "(PostgreSQL) 19devel", "(PostgreSQL) ", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, banner string) {
		version, err := parseVersion(banner)
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			return
		}
		require.Contains(t, banner, strconv.Itoa(version))
	})
}
