package doctor

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// A name in synchronous_standby_names is in double quotes, or runs up to the
// next space or punctuation.
var standbyName = regexp.MustCompile(`"((?:[^"]|"")*)"|[^\s,()"]+`)

// synchronousStandby warns of the server taking our connection for a standby.
// Commits would then count as replicated because we acknowledged them.
func (d *doctor) synchronousStandby(ctx context.Context, c *Check) error {
	var setting, ours string
	err := d.pool.QueryRow(ctx, "SELECT current_setting('synchronous_standby_names'), current_setting('application_name')").
		Scan(&setting, &ours)
	if err != nil {
		return err
	}
	c.Seen = "synchronous_standby_names does not match shapedrop"
	if matchesStandby(setting, ours) {
		c.found(fmt.Sprintf("synchronous_standby_names is '%s', so the server may take shapedrop's connection for a synchronous standby", setting),
			fmt.Sprintf("list the real standbys by name in synchronous_standby_names, with neither * nor %s", quote(ours)))
	}
	return nil
}

// matchesStandby reads a setting such as `ANY 1 (a, "b c")` or `a, *`, which
// the server has already found well formed.
func matchesStandby(setting, application string) bool {
	// Before a parenthesis stand only a keyword and a count, never a quote.
	if before, list, ok := strings.Cut(setting, "("); ok && !strings.Contains(before, `"`) {
		setting = list
	}
	for _, match := range standbyName.FindAllStringSubmatch(setting, -1) {
		name := match[0]
		if strings.HasPrefix(name, `"`) {
			name = strings.ReplaceAll(match[1], `""`, `"`)
		}
		if name == "*" || strings.EqualFold(name, application) {
			return true
		}
	}
	return false
}
