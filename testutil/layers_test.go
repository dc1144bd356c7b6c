package testutil_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/shapedrop/shapedrop/"

// libraries are the packages directly under notify that are not targets. Any other
// one there counts as a target, so a new target needs no entry.
var libraries = []string{"check", "display", "internal", "migrate", "publish", "restream", "run", "stream"}

// within reports whether pkg is dir or is below it.
func within(pkg, dir string) bool { return pkg == dir || strings.HasPrefix(pkg, dir+"/") }

// targetOf returns the name of the target that pkg is part of, or "".
func targetOf(pkg string) string {
	parts := strings.Split(pkg, "/")
	if len(parts) < 2 || parts[0] != "notify" || slices.Contains(libraries, parts[1]) {
		return ""
	}
	return parts[1]
}

// layer is higher for the packages that do the importing. It is 0 for a package
// that is in no layer.
func layer(pkg string) int {
	switch {
	case pkg == ".":
		return 9
	case within(pkg, "commands"), pkg == "docs":
		return 8
	case within(pkg, "notify/run"):
		return 7
	case within(pkg, "notify/internal/pg"):
		return 2
	case within(pkg, "notify/internal/owed"), within(pkg, "notify/display"):
		return 3
	case within(pkg, "notify/internal"), within(pkg, "notify/restream"):
		return 5
	case pkg == "notify":
		return 4
	case within(pkg, "notify"):
		return 6
	case within(pkg, "sql"):
		return 1
	}
	return 0
}

// violation returns the rule that an import by pkg, outside its tests, breaks.
func violation(pkg, importPath string) string {
	imported, ours := strings.CutPrefix(importPath, module)
	switch {
	case strings.HasPrefix(importPath, "github.com/urfave/cli") && layer(pkg) < layer("commands"):
		return "only commands knows the command line"
	case !ours || within(pkg, "testutil"):
		return ""
	case pkg == "docs":
		return "docs holds only text, for commands to print"
	case within(imported, "testutil"):
		return "only tests import testutil"
	case layer(pkg) == 0 || layer(imported) == 0:
		return "every package is docs, or is under commands, notify or sql"
	case layer(pkg) < layer(imported):
		return "imports run one way: commands, notify/run, notify/*, notify/internal/* and notify/restream, notify, notify/display and notify/internal/owed, notify/internal/pg, sql"
	case targetOf(imported) != "" && targetOf(imported) != targetOf(pkg) && within(pkg, "notify"):
		return "only commands imports a target (list what is no target in libraries)"
	}
	return ""
}

func TestImportsFollowTheLayers(t *testing.T) {
	checked := 0
	require.NoError(t, fs.WalkDir(os.DirFS(".."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		// Parsing, unlike go list, also sees the files of other platforms.
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			importPath, _ := strconv.Unquote(spec.Path.Value)
			if rule := violation(path.Dir(name), importPath); rule != "" {
				t.Errorf("%s imports %s, but %s", name, importPath, rule)
			}
			checked++
		}
		return nil
	}))
	require.Positive(t, checked)
}

func TestTheLayersRefuseWhatTheyShould(t *testing.T) {
	for _, c := range []struct{ pkg, imported, rule string }{
		{"sql", module + "notify", "one way"},
		{"notify", module + "notify/stream", "one way"},
		{"notify/internal/pg", module + "notify", "one way"},
		{"notify/internal/pg", module + "notify/internal/catalog", "one way"},
		{"notify/migrate", module + "notify/run", "one way"},
		{"notify/run", module + "commands/internal/render", "one way"},
		{"notify/run", module + "notify/webhook", "a target"},
		{"notify/run", "github.com/urfave/cli/v2", "command line"},
		{"notify/subscriber/internal/plan", module + "notify/electric", "a target"},
		{"notify/webhook", module + "notify/newcomer", "a target"},
		{"commands", module + "testutil/standin", "only tests"},
		{"notify/check", module + "docs", "one way"},
		{"docs", module + "notify", "only text"},
		{"commands", module + "util", "every package"},
	} {
		require.Contains(t, violation(c.pkg, c.imported), c.rule, "%s imports %s", c.pkg, c.imported)
	}
}
