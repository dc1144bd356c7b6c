package finding

import (
	"regexp"
	"strings"
)

// forSubscribers matches the parts of a rule's advice that hold only where there is a
// native subscriber. The definitions put those in square brackets.
var forSubscribers = regexp.MustCompile(`\[([^]]*)\]`)

// For returns the rule with the advice for one set-up. subscribers says that a native
// subscriber may be downstream. native says that shapedrop up runs the migrations, and
// not another tool under shapedrop exec.
func (a About) For(subscribers, native bool) About {
	word := func(text string) string {
		text = forSubscribers.ReplaceAllString(text, map[bool]string{true: "$1"}[subscribers])
		if !native {
			text = strings.ReplaceAll(text, "with shapedrop up", "under shapedrop exec")
		}
		return text
	}
	a.Downstream, a.Fix = word(a.written.downstream), word(a.written.fix)
	return a
}
