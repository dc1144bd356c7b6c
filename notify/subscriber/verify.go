package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// Verify implements notify.Verifier. A subscriber behind a forwarder is compared
// with that forwarder.
func (n *node) Verify(ctx context.Context, options notify.VerifyOptions) ([]notify.Copy, error) {
	subscriptions, err := n.readSubscriptions(ctx)
	if err != nil {
		return nil, err
	}
	tables, abandoned, err := n.toVerify(ctx, subscriptions, pg.Name{Schema: options.Schema, Table: options.Table})
	if err != nil {
		return nil, err
	}
	var copies []notify.Copy
	for _, name := range abandoned {
		copies = append(copies, n.describe(name, resync.Comparison{}, errAbandoned, nil))
	}
	if len(tables) == 0 {
		return copies, nil
	}
	// Wait once here, so that each table need not wait for a worker that has stopped.
	behind := map[uint32]error{}
	for _, s := range subscriptions {
		_, behind[s.OID] = n.link().Drain(ctx, n.group.options.Timeout, s)
	}
	comparer := n.rowComparer()
	defer comparer.Close(ctx)
	for i, t := range tables {
		if options.Progress != nil {
			comparer.Options.Progress = func(at resync.Progress) {
				options.Progress(fmt.Sprintf("%s %s (table %d of %d)", at.Stage, t.Name, i+1, len(tables)), at.Rows, at.Total)
			}
		}
		var c resync.Comparison
		err := behind[t.Via.OID]
		if comparer.Stopped = halted(err); err == nil || comparer.Stopped {
			c, err = comparer.Compare(ctx, t.Schema, t.Table)
		}
		if ctx.Err() != nil {
			return copies, ctx.Err()
		}
		copies = append(copies, n.describe(t.Name, c, err, behind[t.Via.OID]))
	}
	return copies, nil
}

var errAbandoned = errors.New("it is in the subscription but is not published under its name, so its copy has stopped following: " +
	"publish it again, or refresh the subscription")

// toVerify returns the published tables that carry the rows of only and of its children,
// or all of them if only is empty. abandoned are the copies of tables that are no longer sent.
func (n *node) toVerify(ctx context.Context, subscriptions []catalog.Subscription, only pg.Name,
) (tables []*catalog.Table, abandoned []pg.Name, _ error) {
	upstream, err := catalog.ReadPublisher(ctx, n.upstream(), subscriptions)
	if err != nil {
		return nil, nil, err
	}
	local, err := catalog.ReadSubscriber(ctx, n.db, subscriptions)
	if err != nil {
		return nil, nil, err
	}
	all, wanted := only == pg.Name{}, map[pg.Name]bool{only: true}
	if named := upstream.Named(only); named != nil {
		for _, t := range slices.Concat(named.Tree(), named.Carriers()) {
			wanted[t.Name] = true
		}
	}
	for _, t := range local.Tables {
		if (all || wanted[t.Name]) && t.Streamed && t.Schema != ourSchema && !upstream.Named(t.Name).Feeds(local, t) {
			abandoned = append(abandoned, t.Name)
		}
	}
	return slices.DeleteFunc(slices.Clone(upstream.Tables), func(t *catalog.Table) bool {
		ours := t.Schema == ourSchema || n.group.options.isVersionTable(t.Name) && !streamed(local, t.Name)
		return !t.Streamed || !wanted[t.Name] && (!all || ours)
	}), abandoned, nil
}

// describe calls a copy equal only if its worker was also seen to catch up.
func (n *node) describe(name pg.Name, c resync.Comparison, failure, behind error) notify.Copy {
	described := notify.Copy{Target: n.name, Schema: name.Schema, Table: name.Table, State: notify.Unreadable}
	if failure != nil {
		described.Note = failure.Error()
		return described
	}
	if c.Converted {
		described.Note = "a column has another type on the subscriber, and was compared after conversion to that"
	}
	if c.KeepsExtra != "" && c.Deleted > 0 {
		described.Note = fmt.Sprintf("%d rows that the publisher lacks are not counted, since %s", c.Deleted, c.KeepsExtra)
		c.Deleted, c.Samples = 0, slices.DeleteFunc(c.Samples, resync.Sample.IsExtra)
	}
	described.Rows, described.PauseMS = c.Rows, float64(c.Pause.Microseconds())/1000
	described.Missing, described.Wrong, described.Extra = c.Inserted, c.Updated, c.Deleted
	described.Differing = c.Inserted + c.Updated + c.Deleted
	for _, s := range c.Samples {
		described.Keys = append(described.Keys, fmt.Sprintf("(%s)=(%s) is %s", strings.Join(s.Columns, ", "), strings.Join(s.Values, ", "), s.State))
	}
	if c.Approximate && behind == nil {
		behind = errors.New(c.Warnings[0])
	}
	switch {
	case described.Differing > 0:
		described.State, described.Fix = notify.Differs, n.resyncCommand(name, c.Partial)
		if c.Approximate {
			described.Note = "changes that have yet to arrive count too: " + behind.Error()
		}
	case c.Approximate:
		described.Note = "its rows are equal for now, but it is not following: " + behind.Error()
	default:
		described.State = notify.Equal
	}
	return described
}
