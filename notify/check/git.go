package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
)

// gitBase is the migrations folder where the branch under review left its base.
type gitBase struct {
	ref, dir, commit string
	// files holds the migrations in commit by version, and tip those in ref, which may
	// have moved on since.
	files, tip map[string]*migration
}

func readGitBase(ctx context.Context, source tool.Source, dir, ref string) (*gitBase, error) {
	g := &gitBase{ref: ref, dir: dir}
	tip, err := g.git(ctx, "rev-parse", "--verify", "--end-of-options", ref+"^{commit}")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("--git-base needs git, which is not on the PATH: install it, or pass --since")
	} else if err != nil {
		return nil, fmt.Errorf("--git-base %s names no commit in the repository of %s (in CI, fetch it first): %w", ref, dir, err)
	}
	if g.commit, err = g.git(ctx, "merge-base", tip, "HEAD"); err != nil {
		return nil, fmt.Errorf("--git-base %s shares no history with HEAD (if the clone is shallow, run git fetch --unshallow): %w", ref, err)
	}
	if g.files, err = g.read(ctx, source, g.commit); err != nil || tip == g.commit {
		g.tip = g.files
		return g, err
	}
	g.tip, err = g.read(ctx, source, tip)
	return g, err
}

// read has source read the folder as a commit has it. What source finds wrong with that
// is not this branch's fault, and may be what it mends.
func (g *gitBase) read(ctx context.Context, source tool.Source, commit string) (map[string]*migration, error) {
	names, err := g.git(ctx, "ls-tree", "-r", "--name-only", "-z", commit)
	if err != nil {
		return nil, err
	}
	changed, err := g.git(ctx, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--", ".")
	if err != nil {
		return nil, err
	}
	folder := lazyFolder{files: fstest.MapFS{}, read: func(name string) ([]byte, error) {
		// The work tree's copy is quicker to read, and has been through git's filters.
		if !strings.Contains("\x00"+changed, "\x00"+name+"\x00") {
			return fs.ReadFile(tool.Limited(os.DirFS(g.dir)), name)
		}
		return exec.CommandContext(ctx, "git", "-C", g.dir, "cat-file", "blob", commit+":./"+name).Output()
	}}
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		folder.files[name] = &fstest.MapFile{}
	}
	described, _ := source.Read(notify.WithProgress(ctx, func(string) {}), folder)
	migrations := map[string]*migration{}
	for _, m := range described {
		migrations[m.Version] = newMigration(g.dir, m)
	}
	return migrations, ctx.Err()
}

// lazyFolder reads a file only once it is opened, since the folder may be a whole
// repository. MapFS is the one in-memory fs.FS in the standard library.
type lazyFolder struct {
	files fstest.MapFS
	read  func(name string) ([]byte, error)
}

func (l lazyFolder) Open(name string) (_ fs.File, err error) {
	if file := l.files[name]; file != nil && file.Data == nil {
		if file.Data, err = l.read(name); err != nil {
			return nil, err
		}
	}
	return l.files.Open(name)
}

// adds reports whether the tool would run m on a database that is at the base.
func (g *gitBase) adds(m *migration) bool {
	old := g.files[m.Version]
	return old == nil || m.Repeatable && !slices.Equal(old.lines, m.lines)
}

// edits reports the old migrations that are gone or now do something else, and
// returns the directives that the branch adds to accept that.
func (g *gitBase) edits(migrations []*migration, about tool.About) (findings []finding.Finding, allows []*allow) {
	for version, old := range g.files {
		i := slices.IndexFunc(migrations, func(m *migration) bool { return m.Version == version })
		if old.Repeatable || i >= 0 && migrations[i].text == old.text {
			continue
		}
		if i < 0 {
			if i = slices.IndexFunc(migrations, func(m *migration) bool {
				return g.adds(m) && (m.Name == old.Name || len(old.normalised()) > 0 && slices.Equal(old.normalised(), m.normalised()))
			}); i >= 0 {
				f := newFinding(finding.MigrationEdited, "%s is already in %s, and has another version here", old.Name, g.ref)
				f.Downstream, f.Fix = "Databases that ran it take it for a new migration, and run it again.", "Give it back the version that it had."
				findings = append(findings, migrations[i].at(0, f))
				continue
			}
			// Only a warning, since squashing old migrations leaves no file to put a directive in.
			deleted := newFinding(finding.MigrationEdited, "%s is in %s, and is deleted here", old.Name, g.ref)
			deleted.Severity = finding.Warning
			findings = append(findings, old.at(0, deleted))
			continue
		}
		m := migrations[i]
		// A checksum leaves out the ends of lines.
		joined := strings.NewReplacer("\r", "", "\n", "").Replace
		if old.NoTransaction == m.NoTransaction && slices.Equal(old.normalised(), m.normalised()) && (!about.Checksums || joined(old.text) == joined(m.text)) {
			continue
		}
		findings = append(findings, m.at(firstEdit(old, m),
			newFinding(finding.MigrationEdited, "%s is already in %s, and is edited here", old.Name, g.ref)))
		// A directive that accepted an earlier edit does not accept this one.
		added, invalid := m.allows()
		earlier, _ := old.allows()
		findings = append(findings, invalid...)
		allows = append(allows, slices.DeleteFunc(added, func(a *allow) bool {
			return a.rule != finding.MigrationEdited ||
				slices.ContainsFunc(earlier, func(e *allow) bool { return e.rule == a.rule && e.reason == a.reason })
		})...)
	}
	return findings, allows
}

// normalised is equal for two texts that differ only in layout, case and comments.
func (m *migration) normalised() (tokens []string) {
	if m.isProgram() {
		return strings.Fields(m.text)
	}
	for _, statement := range m.statements() {
		for _, token := range statement.Tokens {
			tokens = append(tokens, fmt.Sprint(token.Kind, token.Text))
		}
		tokens = append(tokens, ";")
	}
	return tokens
}

// firstEdit returns the first line of SQL in m that old does not have, or 0.
func firstEdit(old, m *migration) int {
	had := map[string]bool{"": true}
	for _, line := range old.lines {
		had[strings.TrimSpace(line)] = true
	}
	return 1 + slices.IndexFunc(m.lines, func(line string) bool {
		line = strings.TrimSpace(line)
		return !had[line] && !strings.HasPrefix(line, "--")
	})
}

// git returns a command's output, less the last newline.
func (g *gitBase) git(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "git", append([]string{"-C", g.dir}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		line, _, _ := strings.Cut(string(exit.Stderr), "\n")
		return "", fmt.Errorf("git %s: %s", args[0], line)
	} else if err != nil {
		return "", fmt.Errorf("git %s: %w", args[0], err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}
