package migrate

import (
	"context"
	"fmt"
	"regexp"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// sessionFunction finds the usual calls that change a session for longer than a
// transaction. It only decides whether to warn.
var sessionFunction = regexp.MustCompile(`(?is)\bset_config\s*\([^;]*\bfalse\s*\)|\bpg_(try_)?advisory_lock`)

// warnOfSessionState cannot refuse: a pooler in session mode, where all is well,
// looks the same from here.
func (a *attempt) warnOfSessionState(ctx context.Context, text string) {
	if a.m.pooled && !sqltext.Starts(text, "set local|transaction|constraints") &&
		(sqltext.Starts(text, "set") || sessionFunction.MatchString(text)) {
		notify.Progress(ctx, fmt.Sprintf("%s changes its session, through a pooler. In transaction mode the change stays "+
			"on a connection that other clients get, and later statements may miss it: "+
			"use SET LOCAL, or migrate over a direct connection", position(a.file.Name, a.line)))
	}
}
