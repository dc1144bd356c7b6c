package sequences

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// causesShown bounds each list of causes, but for violations, which are all shown.
const causesShown = 8

type tally struct {
	mu sync.Mutex
	// seeds holds, for each outcome and cause, the seeds that ended so.
	seeds map[outcome]map[string][]uint64
	help  map[string][]uint64
	// ordinary counts the sequences without a hostile change, by outcome.
	ordinary map[outcome]int
}

func newTally() *tally {
	return &tally{seeds: map[outcome]map[string][]uint64{}, help: map[string][]uint64{}, ordinary: map[outcome]int{}}
}

func (y *tally) add(seed uint64, s sequence, v verdict) {
	y.mu.Lock()
	defer y.mu.Unlock()
	cause := gist(v.cause)
	if v.violation() || v.outcome == repaired {
		cause = strings.TrimSuffix(cmp.Or(s.hostile, "only ordinary changes")+": "+cause, ": ")
	}
	if y.seeds[v.outcome] == nil {
		y.seeds[v.outcome] = map[string][]uint64{}
	}
	y.seeds[v.outcome][cause] = append(y.seeds[v.outcome][cause], seed)
	if v.help != "" {
		y.help[v.help] = append(y.help[v.help], seed)
	}
	if s.hostile == "" {
		y.ordinary[v.outcome]++
	}
}

func (y *tally) count(outcomes ...outcome) (n int) {
	for _, o := range outcomes {
		for _, seeds := range y.seeds[o] {
			n += len(seeds)
		}
	}
	return n
}

// ordinaryPercent is the share of the sequences without a hostile change that ended so.
func (y *tally) ordinaryPercent(o outcome) int {
	all := 0
	for _, n := range y.ordinary {
		all += n
	}
	return y.ordinary[o] * 100 / max(all, 1)
}

var outcomes = []outcome{repaired, refused, unconfirmed, invalid, falselyConfirmed, leftBroken}

func (y *tally) String() string {
	var text strings.Builder
	for _, o := range outcomes {
		fmt.Fprintf(&text, "%5d %s, %d of them with only ordinary changes\n", y.count(o), o, y.ordinary[o])
		limit := causesShown
		if (verdict{outcome: o}).violation() {
			limit = len(y.seeds[o])
		}
		text.WriteString(commonest(y.seeds[o], limit))
	}
	if len(y.help) > 0 {
		text.WriteString("      Of the refused and unconfirmed, these went on only after:\n" + commonest(y.help, causesShown))
	}
	return text.String()
}

func commonest(seeds map[string][]uint64, limit int) string {
	causes := slices.SortedFunc(maps.Keys(seeds), func(a, b string) int {
		return cmp.Or(len(seeds[b])-len(seeds[a]), strings.Compare(a, b))
	})
	return script(causes[:min(limit, len(causes))], func(cause string) string {
		return fmt.Sprintf("%11d %s (such as seed %d)\n", len(seeds[cause]), cause, slices.Min(seeds[cause]))
	})
}

var (
	// complaint finds the line of shapedrop's output that gives its reason.
	complaint = regexp.MustCompile(`(?m)(?:not committed|^UNCONFIRMED copy): (.*)`)
	// particulars are the names and numbers that differ between two cases of one cause.
	particulars = regexp.MustCompile(`((public|shop|closed|s\d+|"s É\d+")\.)?("[^"]*"|\w*\d\w*)`)
)

// gist shortens a cause so that like ones are counted together. It is for the
// tally alone: no verdict rests on shapedrop's words.
func gist(cause string) string {
	if match := complaint.FindStringSubmatch(cause); match != nil {
		cause = match[1]
	}
	cause, _, _ = strings.Cut(cause, "\n")
	if before, _, ok := strings.Cut(cause, "the rows differ"); ok {
		return before + "the rows differ"
	}
	short := []rune(particulars.ReplaceAllString(cause, "_"))
	return string(short[:min(len(short), 110)])
}
