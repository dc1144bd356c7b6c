package subscriber

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// transient reports whether asking again may get past err with nobody's help.
func transient(err error) bool {
	var (
		behind  *link.BehindError
		network net.Error
		server  *pgconn.PgError
	)
	switch {
	case errors.As(err, &behind):
		return !halted(err)
	case errors.As(err, &server):
		// A lost connection, a deadlock, a lack of resources, a shutdown, a lock.
		return strings.Contains("08 40 53 57", server.Code[:min(2, len(server.Code))]) || server.Code == "55P03"
	default:
		return errors.As(err, &network) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
	}
}
