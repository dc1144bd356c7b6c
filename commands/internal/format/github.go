package format

import (
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// annotationLimit is how many annotations of each level GitHub's runner keeps from one
// step. It only logs the rest, and the text says those better.
const annotationLimit = 10

// github is the text, after the workflow commands that annotate the findings.
func github(report finding.Report, options Options) string {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
	commands := map[finding.Severity]string{finding.Error: "error", finding.Warning: "warning", finding.Note: "notice"}
	written := map[finding.Severity]int{}
	var b strings.Builder
	for _, e := range worstEntriesFirst(arrange(report.Findings)) {
		if written[e.Severity]++; written[e.Severity] > annotationLimit {
			continue
		}
		// An annotation with no file is shown on the run's page.
		var place string
		if path, line := repoLocation(e.Finding); path != noFile {
			place = fmt.Sprintf("file=%s,line=%d,", property.Replace(render.Inert(visible(path))), line)
		}
		fmt.Fprintf(&b, "::%s %stitle=shapedrop %s::%s\n",
			commands[e.Severity], place, e.Rule, data.Replace(render.Inert(paragraph(e.message(), e.details()))))
	}
	return b.String() + text(report, options)
}
