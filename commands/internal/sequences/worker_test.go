package sequences

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// failuresWhenStuck is how often a worker must fail with one error to count as stuck.
const failuresWhenStuck = 3

// catchUp writes a row to the sentinel table, and waits until either the subscriber
// has it, and so all that came before, or a worker is seen to be stuck. With
// copies set, it also waits for the initial copy of every table.
func (p *pair) catchUp(copies bool) (stuck error) {
	p.sentinels++
	p.source.Exec("INSERT INTO public.sentinel VALUES ($1)", p.sentinels)
	known := len(p.log.failures(p.subscription))
	testutil.Eventually(p.t, "the sentinel row, or a worker's failure", func() bool {
		state := p.copy.Value(`
			SELECT CASE WHEN NOT subenabled THEN 'disabled'
			            WHEN $3 AND EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r') THEN 'copying'
			            WHEN EXISTS (SELECT FROM public.sentinel WHERE n = $2) THEN 'arrived'
			            ELSE 'behind' END
			FROM pg_subscription WHERE subname = $1`, p.subscription, p.sentinels, copies)
		switch state {
		case "arrived":
			return true
		case "disabled", "":
			stuck = errors.New("the subscription is disabled or gone")
			return true
		case "copying":
			// A table becomes ready only when the stream moves.
			p.source.Exec("SELECT pg_logical_emit_message(true, 'test', '')")
		}
		counts := map[failure]int{}
		for _, f := range p.log.failures(p.subscription)[known:] {
			if counts[f]++; counts[f] == failuresWhenStuck && (copies || !f.initialCopy) {
				stuck = fmt.Errorf("a worker is stuck: %s", f.message)
			}
		}
		return stuck != nil
	})
	return stuck
}

// A workerLog follows the subscriber's log. That is the only place where Postgres
// 14 tells of a worker's failure, and where any version gives the error.
type workerLog struct {
	mu      sync.Mutex
	reader  *bufio.Reader
	partial string
	// workers is by process id, and failed by subscription.
	workers map[string]worker
	failed  map[string][]failure
}

type worker struct {
	subscription string
	initialCopy  bool
}

type failure struct {
	initialCopy bool
	message     string
}

var workerStarted = regexp.MustCompile(`^LOG: +logical replication (apply|table synchronization) worker for subscription "(\w+)".* has started`)

func openWorkerLog(t *testing.T, path string) *workerLog {
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return &workerLog{reader: bufio.NewReader(file), workers: map[string]worker{}, failed: map[string][]failure{}}
}

// failures returns the errors of a subscription's workers so far, in order.
func (l *workerLog) failures(subscription string) []failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		text, err := l.reader.ReadString('\n')
		if l.partial += text; err != nil {
			return l.failed[subscription]
		}
		l.note(strings.TrimSpace(l.partial))
		l.partial = ""
	}
}

func (l *workerLog) note(line string) {
	pid, entry, _ := strings.Cut(line, " ")
	if match := workerStarted.FindStringSubmatch(entry); match != nil {
		l.workers[pid] = worker{subscription: match[2], initialCopy: match[1] != "apply"}
	}
	message, isError := strings.CutPrefix(entry, "ERROR:  ")
	// A new worker can find its slot still held by the last one's sender. That passes.
	if w, ok := l.workers[pid]; ok && isError && !strings.Contains(message, "is active for PID") {
		l.failed[w.subscription] = append(l.failed[w.subscription], failure{w.initialCopy, message})
		delete(l.workers, pid)
	}
}
