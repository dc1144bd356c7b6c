package subscriber

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

const victimVariable = "SUBSCRIBER_TEST_VICTIM"

// A killJob is a migration to run, and the nth step at which to die.
type killJob struct {
	URLs      []string
	Migration string
	Step      int
}

// victim is the test binary as a process that is killed in mid-repair.
func victim(job string) {
	var d killJob
	err := json.Unmarshal([]byte(job), &d)
	var g *Group
	if err == nil {
		g, err = groupOf(d.URLs, dropping)
	}
	if err == nil {
		g.onStep = func(name string) {
			if d.Step--; d.Step < 0 {
				fmt.Print("killed when ", name)
				self, _ := os.FindProcess(os.Getpid())
				_ = self.Kill()
				select {}
			}
		}
		err = runHooked(context.Background(), g, d.Migration)
	}
	fmt.Print("survived: ", err)
	os.Exit(0)
}

func TestARerunFinishesAKilledRepair(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items+`CREATE TABLE t0 (id int PRIMARY KEY);`, seedItems, "ALL TABLES")
	load := r.load()
	self, err := os.Executable()
	require.NoError(t, err)
	steps := map[string]bool{}
	for step := 0; ; step++ {
		// None of it may be done twice: it converts rows, swaps names, and writes
		// in a shape that needs placeholders.
		job, err := json.Marshal(killJob{URLs: r.urls(), Step: step, Migration: fmt.Sprintf(`
			LOCK items; UPDATE items SET v = v WHERE id < 30;
			ALTER TABLE items ALTER v TYPE text USING v::int + 1, ALTER note TYPE int USING length(note::text);
			ALTER TABLE items RENAME v TO t; ALTER TABLE items RENAME note TO v; ALTER TABLE items RENAME t TO note;
			CREATE TABLE t%d AS SELECT 1 AS n; ALTER TABLE t%[1]d REPLICA IDENTITY FULL`, step+1)})
		require.NoError(t, err)
		command := exec.CommandContext(t.Context(), self)
		command.Env = append(os.Environ(), victimVariable+"="+string(job))
		output, killed := command.Output()
		t.Log(string(output))
		if step%2 == 1 && killed != nil {
			require.NotContains(t, strings.Join(r.confirm(looking).confirmed, "\n"), "D ", "half a repair is no evidence")
		}
		r.requireSettled(dropping)
		load.Stop()
		r.requireAgreement()
		if killed == nil {
			require.Equal(t, "survived: <nil>", string(output))
			break
		}
		steps[string(output)] = true
		load = r.load()
	}
	for _, name := range []string{"paused", "committing", "committed", "altering", "altered", "passed", "copied", "refreshed"} {
		require.Contains(t, steps, "killed when "+name)
	}
	require.Empty(t, r.U.Rows(`SELECT slot_name FROM pg_replication_slots WHERE temporary AND database = current_database()`))
}

// A repair that one version left unfinished is finished by the next.
func TestTheJournalKeepsItsKeys(t *testing.T) {
	const stored = `{"unfinished": true, "paused": [1], "stale": [2],
		"padding": {"sinks": [3], "columns": [{"table": 4, "column": "a"}], "widened": [{"table": 4, "column": "b", "type": "int", "keep": true}]},
		"known": {"5": {"names": [{"schema": "s", "table": "t"}], "columns": {"1": ["a"]}, "labels": {"6": ["l"]}, "seen": ["id"]}}}`
	j := journal{Stored: true}
	require.NoError(t, json.Unmarshal([]byte(stored), &j))
	written, err := json.Marshal(j)
	require.NoError(t, err)
	require.JSONEq(t, stored, string(written))
}
