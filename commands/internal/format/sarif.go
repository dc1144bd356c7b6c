package format

import (
	"net/url"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// object is a JSON object. SARIF nests too deeply for a struct to each level to
// be the clearer form; a test holds the result against the schema.
type object = map[string]any

// sarif writes SARIF 2.1.0, whose levels have the names of our severities.
func sarif(report finding.Report) string {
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
	for _, f := range report.Findings {
		results = append(results, sarifResult(f, index[f.Rule]))
	}
	for _, f := range report.Accepted {
		result := sarifResult(f, index[f.Rule])
		// Not every reader honours suppressions, and this must fail no build.
		result["level"] = finding.Note
		result["suppressions"] = []object{{"kind": "inSource", "justification": f.Reason}}
		results = append(results, result)
	}
	return encode(object{
		"$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
		"version": "2.1.0",
		"runs": []object{{
			"tool":        object{"driver": object{"name": "shapedrop", "rules": rules}},
			"invocations": []object{{"executionSuccessful": report.Complete()}},
			"results":     results,
		}},
	})
}

func sarifResult(f finding.Finding, ruleIndex int) object {
	location := object{"physicalLocation": object{
		"artifactLocation": object{"uri": (&url.URL{Path: f.RepoPath}).String()},
		"region":           object{"startLine": f.Line},
	}}
	if f.Table != "" {
		location["logicalLocations"] = []object{{"fullyQualifiedName": f.Table, "kind": "table"}}
	}
	// Even in plain text, SARIF reads {0} as a placeholder and [a](b) as a link.
	message := strings.NewReplacer("{", "{{", "}", "}}", "](", "] (").Replace(paragraph(f))
	return object{
		"ruleId":    f.Rule,
		"ruleIndex": ruleIndex,
		"level":     f.Severity,
		"message":   object{"text": message},
		"locations": []object{location},
	}
}
