package sequences

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/testutil"
)

var (
	seedsFlag = flag.String("seeds", "1-21", "the seed to play, or a range of them as FIRST-LAST")
	freshFlag = flag.Uint64("fresh", 0, "play this many seeds from a random start, in place of -seeds")
	lanesFlag = flag.Int("lanes", 4, "how many sequences run at once, up to 10")
)

// hungAfter ends a run that would never exit, far beyond its --confirm-timeout. Its
// exit code is then -1, which the judge does not accept.
const hungAfter = 90 * time.Second

func TestMain(m *testing.M) { testutil.Main(m) }

func seedRange(t *testing.T) (first, last uint64) {
	if *freshFlag > 0 {
		first = rand.Uint64N(1e12)
		return first, first + *freshFlag - 1
	}
	ends := each(strings.SplitN(*seedsFlag, "-", 2), func(text string) uint64 {
		seed, err := strconv.ParseUint(text, 10, 63)
		require.NoError(t, err, "-seeds takes a number, or FIRST-LAST")
		return seed
	})
	first, last = ends[0], ends[len(ends)-1]
	require.LessOrEqual(t, first, last, "-seeds takes the lower end first")
	return first, last
}

func TestSequences(t *testing.T) {
	t.Parallel()
	first, last := seedRange(t)
	if testing.Short() {
		last = first
	}
	require.True(t, *lanesFlag >= 1 && *lanesFlag <= maxLanes, "-lanes takes 1 to %d", maxLanes)
	testutil.Binary(t)
	servers, results, start := startServers(t), newTally(), time.Now()
	var lanes errgroup.Group
	lanes.SetLimit(*lanesFlag)
	for seed := first; seed <= last; seed++ {
		lanes.Go(func() error {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				s := generate(seed, servers.platform)
				results.add(seed, s, play(t, servers, seed, s, first == last))
			})
			return nil
		})
	}
	require.NoError(t, lanes.Wait())

	played := results.count(outcomes...)
	fmt.Printf("seeds %d-%d on Postgres %d: %d judged in %s\n%s", first, last, servers.version, played,
		time.Since(start).Round(time.Second), results)
	// Shares mean little in a few sequences.
	if played >= 20 {
		assert.GreaterOrEqual(t, results.ordinaryPercent(repaired), 75,
			"the percentage of ordinary sequences that were repaired: refusing everything proves nothing")
		assert.LessOrEqual(t, results.count(invalid)*100/played, 2, "the percentage of invalid sequences: mend the generator")
	}
}

// play runs one sequence through the binary. It tells the whole story if the
// property does not hold, or if asked to.
func play(t *testing.T, servers *servers, seed uint64, s sequence, tell bool) verdict {
	var p *pair
	defer func() {
		if t.Failed() || tell {
			t.Logf("replay on Postgres %d with -seeds %d\n%s", servers.version, seed, s)
			if p != nil {
				t.Log("\n" + p.story.String())
			}
		}
	}()
	p = servers.newPair(t, s.setup)
	files := map[string]string{}
	for i, m := range s.migrations {
		files[fmt.Sprintf("%05d_step.sql", i+1)] = m.file()
	}
	dir := testutil.Dir(t, files)
	v := p.judge(s, func(command string) (int, string) {
		args := []string{command, "--db", p.migrator.URL, "--subscriber", "copy=" + p.operator.URL,
			"--repair", "--allow-drop", "--confirm-timeout", "10s"}
		if command == "up" {
			args = append(args, "--dir", dir)
		}
		began := time.Now()
		process := testutil.Start(t, args...)
		select {
		case <-process.Done():
		case <-time.After(hungAfter):
			process.Kill()
		}
		exit := process.ProcessState.ExitCode()
		fmt.Fprintf(&p.story, "=== shapedrop %s: exit %d after %s\n", command, exit, time.Since(began).Round(time.Millisecond))
		if tell {
			p.story.WriteString(process.Output())
		}
		return exit, process.Output()
	})
	if v.violation() {
		t.Errorf("%s: %s", v.outcome, v.cause)
	}
	return v
}
