package format

import (
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// gitlab writes a Code Quality report. The format cannot say that a finding is
// accepted, so those are left out.
func gitlab(report finding.Report, _ Options) string {
	severities := map[finding.Severity]string{finding.Error: "major", finding.Warning: "minor", finding.Note: "info"}
	issues := []object{}
	for i, fingerprint := range fingerprints(report.Findings) {
		f := report.Findings[i]
		path, line := repoLocation(f)
		issues = append(issues, object{
			"check_name":  f.Rule,
			"description": strings.ReplaceAll(paragraph(message(f), details(f)), "\n", " — "),
			"fingerprint": fingerprint,
			"severity":    severities[f.Severity],
			"location":    object{"path": path, "lines": object{"begin": line}},
		})
	}
	return encode(issues)
}
