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

// A doom is a migration to run, and the nth stage at which to die.
type doom struct {
	URLs      []string
	Migration string
	Stage     int
}

// victim is the test binary as a process that is killed in mid-repair.
func victim(job string) {
	var d doom
	err := json.Unmarshal([]byte(job), &d)
	var g *Group
	if err == nil {
		g, err = groupOf(d.URLs, dropping)
	}
	if err == nil {
		g.onStep = func(name string) {
			if d.Stage--; d.Stage < 0 {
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
	stages := map[string]bool{}
	for stage := 0; ; stage++ {
		// None of it may be done twice: it converts rows, swaps names, and writes
		// in a shape that needs padding.
		job, err := json.Marshal(doom{URLs: r.urls(), Stage: stage, Migration: fmt.Sprintf(`
			LOCK items; UPDATE items SET v = v WHERE id < 30;
			ALTER TABLE items ALTER v TYPE text USING v::int + 1, ALTER note TYPE int USING length(note::text);
			ALTER TABLE items RENAME v TO t; ALTER TABLE items RENAME note TO v; ALTER TABLE items RENAME t TO note;
			CREATE TABLE t%d AS SELECT 1 AS n; ALTER TABLE t%[1]d REPLICA IDENTITY FULL`, stage+1)})
		require.NoError(t, err)
		command := exec.CommandContext(t.Context(), self)
		command.Env = append(os.Environ(), victimVariable+"="+string(job))
		output, killed := command.Output()
		t.Log(string(output))
		if stage%2 == 1 && killed != nil {
			require.NotContains(t, strings.Join(r.confirm(looking).confirmed, "\n"), "D ", "half a repair is no evidence")
		}
		r.requireSettled(dropping)
		load.Stop()
		r.requireAgreement()
		if killed == nil {
			require.Equal(t, "survived: <nil>", string(output))
			break
		}
		stages[string(output)] = true
		load = r.load()
	}
	for _, name := range []string{"paused", "committing", "committed", "altering", "altered", "passed", "copied", "refreshed"} {
		require.Contains(t, stages, "killed when "+name)
	}
	require.Empty(t, r.U.Rows(`SELECT slot_name FROM pg_replication_slots WHERE temporary AND database = current_database()`))
}
