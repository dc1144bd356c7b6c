package commands_test

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/docs"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

// For each change that a purge repairs, this takes the manual's example, has check advise on it,
// and deploys it with the command and the flags that the advice names. The purge must
// then be confirmed, and a real subscriber must be equal and go on following.
func TestDeployingAsCheckAdvises(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	_, marked, _ := strings.Cut(strings.ReplaceAll(docs.Rules, "\r", ""), "## Changes that `up` marks")
	marked, _, _ = strings.Cut(marked, "\n### table-marked")
	examples := regexp.MustCompile("(?s)### (\\S+).*?```sql\n(.*?)```").FindAllStringSubmatch(marked, -1)
	require.Len(t, examples, 13)
	for _, example := range examples {
		for header, deploy := range map[string]string{"-- +goose Up\n": "up", "": "exec"} {
			t.Run(example[1]+"/"+deploy, func(t *testing.T) {
				t.Parallel()
				history, pending, split := strings.Cut(example[2], "-- pending\n")
				if !split {
					history, pending = "", history
				}
				followAdvice(t, finding.Rule(example[1]), deploy, testutil.Dir(t, map[string]string{
					"1_old.sql": header + "CREATE TABLE orders (id int PRIMARY KEY, total int);\n" + history, "2_new.sql": header + pending,
				}), history)
			})
		}
	}
}

func followAdvice(t *testing.T, rule finding.Rule, deploy, dir, history string) {
	publisher, subscriber := testutil.NewPair(t)
	withSubscribers(t, 0, publisher, nil, "install")
	if subscriber.Exec("CREATE TABLE orders (id int PRIMARY KEY, total int);" + history); deploy == "up" {
		withSubscribers(t, 0, publisher, nil, "up-to", "1", "--dir", dir)
	} else {
		publisher.Exec("CREATE TABLE orders (id int PRIMARY KEY, total int);" + history)
	}
	publisher.Exec("INSERT INTO orders VALUES (1, 5), (2, 7); CREATE PUBLICATION shop FOR TABLE orders")
	if strings.Contains(history, "events") {
		publisher.Exec("ALTER PUBLICATION shop ADD TABLE events; INSERT INTO events_2025 VALUES (2025)")
	}
	subscriber.Subscribe(publisher, "shop", "")
	if strings.Contains(history, "carts") {
		// Only a publication of all tables, or a slot that ignores publications, gets a table that was unlogged.
		publisher.Exec("SELECT pg_create_logical_replication_slot('everything', 'test_decoding')")
	}

	subscribers := []*testutil.DB{subscriber}
	var report finding.Report
	output := withSubscribers(t, 0, publisher, subscribers, "check", "--dir", dir, "--since", "1", "--json", "--fail-on", "never",
		"--scratch-db", testutil.Shared(t).URL("postgres"))
	// The output holds stderr too, where check says whose grants --scratch-db leaves unjudged.
	output = regexp.MustCompile(`(?m)^….*`).ReplaceAllString(output, "")
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	i := slices.IndexFunc(report.Findings, func(f finding.Finding) bool { return f.Rule == rule })
	require.GreaterOrEqual(t, i, 0)
	fix := report.Findings[i].Fix
	require.Contains(t, fix, "shapedrop "+deploy)

	receiver := testutil.NewReceiver(t)
	args := append(regexp.MustCompile(`--(repair|allow-drop)`).FindAllString(fix, -1), "--webhook", receiver.URL, deploy)
	if !strings.Contains(fix, "--subscriber") {
		require.Equal(t, finding.TableRelogged, rule, "the others reach the subscriber")
		subscribers = nil
	}
	if deploy == "up" {
		args = append(args, "--dir", dir)
	} else {
		args = append(args, "--", filepath.Join(publisher.Cluster.BinDir(), "psql"), publisher.URL, "-1f", filepath.Join(dir, "2_new.sql"))
	}
	if strings.Contains(fix, "drop its copy afterwards, and run shapedrop confirm") {
		withSubscribers(t, 3, publisher, subscribers, args...)
		subscriber.Exec("DROP TABLE orders")
		args = []string{"confirm"}
	}
	withSubscribers(t, 0, publisher, subscribers, args...)
	require.NotEmpty(t, receiver.Purged())
	withSubscribers(t, 0, publisher, []*testutil.DB{subscriber}, "verify")
}
