package check

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// gitBase is the migrations folder where the branch under review left its base.
type gitBase struct {
	source           Source
	ref, dir, commit string
	// files holds the names in commit by version, and tip those in ref, which may
	// have moved on since.
	files, tip map[string]string
	// changed holds the names whose text in the work tree is not the commit's.
	changed []string
}

func readGitBase(ctx context.Context, source Source, dir, ref string) (*gitBase, error) {
	g := &gitBase{source: source, ref: ref, dir: dir}
	tip, err := g.git(ctx, "rev-parse", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil {
		return nil, fmt.Errorf("--git-base %s names no commit in the repository of %s (in CI, fetch it first): %w", ref, dir, err)
	}
	if g.commit, err = g.git(ctx, "merge-base", tip, "HEAD"); err != nil {
		return nil, fmt.Errorf("--git-base %s shares no history with HEAD (if the clone is shallow, run git fetch --unshallow): %w", ref, err)
	}
	if g.files, err = g.list(ctx, g.commit); err != nil {
		return nil, err
	}
	if g.tip, err = g.list(ctx, tip); err != nil {
		return nil, err
	}
	changed, err := g.git(ctx, "diff", "--name-only", "--no-renames", "--relative", "-z", g.commit, "--", ".")
	g.changed = strings.Split(changed, "\x00")
	return g, err
}

func (g *gitBase) list(ctx context.Context, commit string) (map[string]string, error) {
	out, err := g.git(ctx, "ls-tree", "--name-only", "-z", commit)
	files := map[string]string{}
	for name := range strings.SplitSeq(out, "\x00") {
		if m, ok := g.source.Parse(name, ""); ok {
			files[m.Version] = name
		}
	}
	return files, err
}

// edits reports the old migrations that are gone or now do something else, and
// returns the directives that the branch adds to accept that.
func (g *gitBase) edits(ctx context.Context, migrations []*migration) (findings []finding.Finding, allows []*allow, err error) {
	for version, name := range g.files {
		i := slices.IndexFunc(migrations, func(m *migration) bool { return m.Version == version })
		if i >= 0 && migrations[i].Name == name && !slices.Contains(g.changed, name) {
			continue
		}
		text, err := g.git(ctx, "cat-file", "blob", g.commit+":./"+name)
		if err != nil {
			return nil, nil, err
		}
		// A text that cannot be decoded is taken for empty, and so for edited.
		text, _ = goosefile.Decode([]byte(text))
		old := parseMigration(g.source, name, newFile(filepath.Join(g.dir, name), text))
		if i < 0 {
			// Only a warning, since squashing old migrations leaves no file to put a directive in.
			deleted := newFinding(finding.MigrationEdited, "%s is in %s, and is deleted here", name, g.ref)
			deleted.Severity = finding.Warning
			findings = append(findings, old.at(0, deleted))
			continue
		}
		m := migrations[i]
		if old.NoTransaction == m.NoTransaction && slices.Equal(old.normalised(), m.normalised()) {
			continue
		}
		findings = append(findings, m.at(firstEdit(old, m),
			newFinding(finding.MigrationEdited, "%s is already in %s, and is edited here", name, g.ref)))
		// A directive that accepted an earlier edit does not accept this one.
		added, invalid := m.allows()
		earlier, _ := old.allows()
		findings = append(findings, invalid...)
		allows = append(allows, slices.DeleteFunc(added, func(a *allow) bool {
			return a.rule != finding.MigrationEdited ||
				slices.ContainsFunc(earlier, func(e *allow) bool { return e.rule == a.rule && e.reason == a.reason })
		})...)
	}
	return findings, allows, nil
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
