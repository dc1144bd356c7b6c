package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/commands/internal/project"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

func (d *doctor) freeSlots(ctx context.Context, c *Check) error {
	var slots, maxSlots, senders, maxSenders int
	err := d.db.QueryRow(ctx, `
		SELECT (SELECT count(*) FROM pg_catalog.pg_replication_slots), current_setting('max_replication_slots')::int,
		       (SELECT count(*) FROM pg_catalog.pg_stat_replication), current_setting('max_wal_senders')::int`).
		Scan(&slots, &maxSlots, &senders, &maxSenders)
	if err != nil {
		return err
	}
	c.Seen = fmt.Sprintf("%d of %d slots, %d of %d WAL senders", maxSlots-slots, maxSlots, maxSenders-senders, maxSenders)
	if slots >= maxSlots {
		c.found(fmt.Sprintf("%d of %d replication slots are in use", slots, maxSlots),
			"drop one that nothing needs with pg_drop_replication_slot(), or "+d.server.provider.Raise("max_replication_slots"))
	}
	if senders >= maxSenders {
		c.found(fmt.Sprintf("%d of %d WAL senders are in use", senders, maxSenders), d.server.provider.Raise("max_wal_senders"))
	}
	return nil
}

// replication makes the connection that a slot needs, but opens no slot. Only
// trying shows a pooler or a rule in pg_hba.conf.
func (d *doctor) replication(ctx context.Context, c *Check) error {
	if d.Slot.User == d.server.user && !d.server.replicates {
		c.skip("the role may not replicate")
		return nil
	}
	config := &sql.OwnSettings(d.Slot).Config
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		defer conn.Close(ctx)
		_, err = pglogrepl.IdentifySystem(ctx, conn)
	}
	var refusal *pgconn.PgError
	switch {
	case err == nil:
		c.Seen = "a replication connection works"
	case !errors.As(err, &refusal):
		c.warn("no replication connection can be made: "+err.Error(), "check the host, port and sslmode of --slot-db or --db")
	case refusal.Code == "53300": // too_many_connections
		c.found("the server has no room for a replication connection: "+refusal.Message,
			"raise the limit that it names, or end a connection")
	case refusal.Code == "42501": // insufficient_privilege
		c.warn("role "+quote(config.User)+" cannot open a slot", d.server.provider.GrantReplication(quote(config.User)))
	default:
		c.warn("a replication connection is refused: "+refusal.Message,
			"if --db is a pooler or proxy, give the server's own URL as --slot-db; otherwise check that URL and "+d.server.provider.AccessRules())
	}
	return nil
}

func (d *doctor) synchronousStandby(ctx context.Context, c *Check) error {
	var setting string
	if err := d.db.QueryRow(ctx, "SHOW synchronous_standby_names").Scan(&setting); err != nil {
		return err
	}
	c.Seen = "synchronous_standby_names does not match shapedrop"
	if stream.WouldBeSynchronous(setting) {
		c.warn("synchronous_standby_names is '"+setting+"', which would take shapedrop for a standby, so it opens no slot",
			"list the real standbys by name there, with neither * nor "+stream.ApplicationName)
	}
	return nil
}

// readers only warns, since a slot's reader may hold no copy, or be purged by a webhook.
func (d *doctor) readers(ctx context.Context, c *Check) error {
	slots, err := d.Database.UnaccountedSlots(ctx)
	if err != nil {
		// This is most often a target that is down, which its own check reports.
		c.warn("cannot tell which slots the targets read: "+err.Error(), "mend that, and run doctor again")
	}
	c.Seen = "no logical slot lacks a target"
	for _, slot := range slots {
		reader, flag := project.ReaderOf(slot)
		c.warn("no target accounts for slot "+slot.Name+", so what "+reader+" has copied can go wrong unnoticed", "pass "+flag)
	}
	return nil
}

// heldWAL looks at everyone's slots: any of them can fill the disk, and a lost
// one means a copy that no longer follows.
func (d *doctor) heldWAL(ctx context.Context, c *Check) error {
	rows, _ := d.db.Query(ctx, `
		SELECT slot_name, active, coalesce(wal_status, ''), held::bigint, pg_size_pretty(held)
		FROM pg_catalog.pg_replication_slots,
		     greatest(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - restart_lsn, 0) held
		ORDER BY held DESC, slot_name`)
	slots, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Name   string
		Active bool
		Status string
		Bytes  int64
		Size   string
	}])
	if err != nil {
		return err
	}
	c.Seen = "there are no slots"
	if len(slots) > 0 {
		c.Seen = fmt.Sprintf("at most %s, by slot %s", slots[0].Size, slots[0].Name)
	}
	for _, slot := range slots {
		// A slot's name holds only letters, digits and underscores.
		drop := "SELECT pg_drop_replication_slot('" + slot.Name + "')"
		switch {
		case slot.Status == "lost":
			c.found("slot "+slot.Name+" is invalidated, so its consumer has missed changes",
				"run "+drop+", and have the consumer copy everything again")
		case slot.Bytes <= d.MaxWAL:
		case slot.Active:
			c.found("slot "+slot.Name+" is "+slot.Size+" behind",
				"find what slows its consumer, and set max_slot_wal_keep_size to protect the disk")
		default:
			c.found("slot "+slot.Name+" has no consumer, and holds "+slot.Size+" of WAL",
				"start its consumer or, if that is gone for good, run "+drop)
		}
	}
	return nil
}
