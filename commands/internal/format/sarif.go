package format

import (
	"net/url"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// sarif writes SARIF 2.1.0, whose levels have the names of our severities. A test holds
// the result against the schema. Accepted findings are left out, because GitHub ignores
// suppressions and would open an alert for each.
func sarif(report finding.Report, _ Options) string {
	var rules []object
	index := map[finding.Rule]int{}
	for i, about := range finding.Rules() {
		index[about.Rule] = i
		rules = append(rules, object{
			"id":                   about.Rule,
			"shortDescription":     object{"text": about.Summary},
			"fullDescription":      object{"text": about.Downstream},
			"help":                 object{"text": about.Fix},
			"defaultConfiguration": object{"level": about.Severity},
		})
	}
	results := []object{}
	for i, fingerprint := range fingerprints(report.Findings) {
		f := report.Findings[i]
		result := sarifResult(f, index[f.Rule])
		if f.File == "" {
			// GitHub tells alerts apart by a hash of their line, and these have no line of their own.
			result["partialFingerprints"] = object{"primaryLocationLineHash": fingerprint}
		}
		results = append(results, result)
	}
	return encode(object{
		"$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
		"version": "2.1.0",
		"runs": []object{{
			"tool": object{"driver": object{"name": "shapedrop", "rules": rules}},
			// An incomplete analysis is a result like any other. GitHub refuses a whole
			// file that says false here, and with it the finding that says why.
			"invocations": []object{{"executionSuccessful": true}},
			"results":     results,
		}},
	})
}

func sarifResult(f finding.Finding, ruleIndex int) object {
	path, line := repoLocation(f)
	location := object{"physicalLocation": object{
		"artifactLocation": object{"uri": (&url.URL{Path: path}).String()},
		"region":           object{"startLine": line},
	}}
	if f.Table != "" {
		location["logicalLocations"] = []object{{"fullyQualifiedName": f.Table, "kind": "table"}}
	}
	// Even in plain text, SARIF reads {0} as a placeholder and [a](b) as a link.
	text := strings.NewReplacer("{", "{{", "}", "}}", "](", "] (").Replace(paragraph(message(f), details(f)))
	return object{
		"ruleId":    f.Rule,
		"ruleIndex": ruleIndex,
		"level":     f.Severity,
		"message":   object{"text": text},
		"locations": []object{location},
	}
}
