package check

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

// TestManual holds docs/rules.md to the code: it has every rule, in order and
// with its severity, and each SQL example brings about the rule above it.
func TestManual(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	manual, err := os.ReadFile("../../docs/rules.md")
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	sections := strings.Split(strings.ReplaceAll(string(manual), "\r\n", "\n"), "\n### ")
	start := example.FindStringSubmatch(sections[0])[2]

	rules := finding.Rules()
	require.Len(t, sections[1:], len(rules))
	for i, about := range rules {
		t.Run(string(about.Rule), func(t *testing.T) {
			t.Parallel()
			heading, body, _ := strings.Cut(sections[i+1], "\n")
			require.Equal(t, fmt.Sprintf("%s (%s)", about.Rule, about.Severity), heading)
			block := example.FindStringSubmatch(body)
			require.NotNil(t, block, "no example")
			if block[1] != "sql" {
				// These take a repository or a real database, and have tests of their own.
				require.Contains(t, []finding.Rule{finding.MigrationEdited, finding.OutOfOrder, finding.SchemaDrift, finding.ElectricUnconfirmable,
					finding.NotNullWithoutDefault}, about.Rule)
				return
			}
			history, pending, split := strings.Cut(block[2], "-- pending\n")
			if !split {
				history, pending = "", history
			}
			options := Options{Dir: folder(t, start+history, pending), Since: "1"}
			if strings.Contains(pending, "needs --subscriber") {
				db := testutil.NewDB(t)
				db.Exec(orders + history)
				subscribe(db, "shop")
				options.Subscribers = []Subscriber{{Name: "replica", Config: config(t, db.URL)}}
			}
			report := run(t, options)
			require.True(t, slices.ContainsFunc(report.Findings, func(f finding.Finding) bool {
				return f.Rule == about.Rule && f.Severity == about.Severity
			}), "%v", report.Findings)
		})
	}
}

// subscribe makes a subscription that never connects: check reads only its row.
func subscribe(db *testutil.DB, publication string) {
	db.Admin.Exec("CREATE SUBSCRIPTION idle CONNECTION '' PUBLICATION " + publication + " WITH (connect = false)")
}
