package mend

import (
	"context"
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/restream"
)

// Forecast does the work of notify.Forecaster's for a reader. It calls none of the reader's functions but Skips.
func (m Mender) Forecast(ctx context.Context, r Reader, replay notify.Replay) (actions []notify.Action, _ error) {
	changes, err := Read(ctx, replay.DB, replay.Markers)
	if err != nil {
		return nil, err
	}
	var untouched []string
	for _, s := range m.plan(r, changes) {
		if s.lever == Nothing {
			untouched = append(untouched, s.String())
			continue
		}
		action := notify.Action{Schema: s.Name.Schema, Table: s.Name.Table, Outlook: notify.Unconfirmed}
		table, exists := replay.Real[s.RelID]
		var refusal *restream.Refusal
		if exists && s.lever == Restream {
			refusals, err := restream.Refusals(ctx, m.Pool, table.OID)
			if err != nil {
				return nil, err
			}
			if refusal = refusals[table.OID]; refusal != nil && r.Reload != nil && m.mayReload() {
				s.lever = Reload
			}
		}
		switch action.Kind = map[Lever]string{Restream: "restream", Reload: "reload"}[s.lever]; {
		case s.lever == Reload && r.Reload != nil && m.mayReload():
			action.What, action.Outlook = fmt.Sprintf("reloads %s, since %s, which %s", s, s.why, r.ReloadCosts), notify.Expected
		case s.lever == Reload:
			action.What = m.unreloaded(r, s)
		case refusal != nil:
			action.What = s.unrestreamed("but " + refusal.What + ": " + refusal.Fix)
		case !m.Repair:
			action.What = s.unrestreamed("since " + s.why + ": pass --repair")
		default:
			action.What, action.Outlook = fmt.Sprintf("restreams %s, since %s", s, s.why), notify.Expected
		}
		if exists {
			if action.Bytes = &table.Bytes; table.Rows >= 0 {
				action.Rows = &table.Rows
			}
		}
		actions = append(actions, action)
	}
	if len(untouched) > 0 {
		actions = append(actions, notify.Action{Kind: "none", What: "needs nothing done for " + strings.Join(untouched, ", "), Outlook: notify.Expected})
	}
	return actions, nil
}
