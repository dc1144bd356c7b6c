package standin

import (
	"slices"
	"strconv"
	"sync"
)

// consumer is a shape's side of the stream.
type consumer struct {
	sync.Mutex
	// Until there is a snapshot, nobody can tell which transactions it holds, so
	// they wait in buffer.
	snapshot *snapshot
	buffer   []transaction
	views    []*view
	// mirror holds every row of the table by key, if there are views.
	mirror map[string]row
}

// deliver reports whether the transaction left the shape with something to flush.
func (e *Electric) deliver(s *shape, txn transaction) (unflushed bool, err error) {
	s.consumer.Lock()
	defer s.consumer.Unlock()
	if s.consumer.snapshot == nil {
		s.consumer.buffer = append(s.consumer.buffer, txn)
		return true, nil
	}
	return e.consume(s, txn)
}

func (e *Electric) drain(s *shape, taken *snapshot) error {
	s.consumer.Lock()
	defer s.consumer.Unlock()
	s.consumer.snapshot = taken
	for _, txn := range s.consumer.buffer {
		if _, err := e.consume(s, txn); err != nil {
			return err
		}
	}
	s.consumer.buffer = nil
	if s.stopped.Load() {
		return errStopped
	}
	return nil
}

// consume stops the shape at a TRUNCATE. The caller must then remove it.
func (e *Electric) consume(s *shape, txn transaction) (wrote bool, err error) {
	if s.stopped.Load() || s.consumer.snapshot.saw(txn.xid) {
		return false, nil
	}
	if slices.ContainsFunc(txn.changes, change.truncates) && !e.isDeaf() {
		s.stop(errStopped)
		return false, nil
	}
	var messages []message
	for _, c := range txn.changes {
		converted, err := e.convert(s, c)
		if err != nil {
			return false, err
		}
		for i, m := range converted {
			position := c.position + uint64(i)
			m.offset = offset{txn.lsn, position}
			m.Headers.Txids, m.Headers.LSN, m.Headers.Position = []uint32{txn.xid}, strconv.FormatUint(txn.lsn, 10), &position
			messages = append(messages, m)
		}
		s.consumer.mirrorChange(c)
	}
	if messages == nil {
		return false, nil
	}
	messages[len(messages)-1].Headers.Last = true
	s.log.append(messages)
	return true, nil
}

// convert turns a change into what the shape's clients get:
//
//	row was in   row is in   messages
//	no           yes         insert
//	yes          no          delete
//	yes          yes         update; delete and insert if the key changed; nothing if no selected column did
func (e *Electric) convert(s *shape, c change) ([]message, error) {
	was, err := e.admits(e.life, s.definition, s.consumer.views, c.before)
	if err != nil {
		return nil, err
	}
	is, err := e.admits(e.life, s.definition, s.consumer.views, c.after)
	if err != nil || !was && !is {
		return nil, err
	}
	// Unless replica=full, a delete has only the key, and an update the key and what changed.
	always := s.table.key()
	if s.fullReplica {
		always = s.columns
	}
	left, entered := s.message("delete", c.oldKey, c.before, always), s.message("insert", c.newKey, c.after, s.columns)
	changed := slices.DeleteFunc(slices.Clone(s.columns), func(column string) bool {
		return sameValue(c.before[column], c.after[column])
	})
	retagged := !slices.Equal(left.Headers.Tags, entered.Headers.Tags)
	switch {
	case !was:
		return []message{entered}, nil
	case !is:
		return []message{left}, nil
	case len(changed) == 0 && !retagged:
		return nil, nil
	case c.oldKey != c.newKey:
		left.Headers.KeyChangeTo, entered.Headers.KeyChangeFrom = c.newKey, c.oldKey
		return []message{left, entered}, nil
	}
	update := s.message("update", c.newKey, c.after, slices.Concat(always, changed))
	if s.fullReplica {
		update.OldValue = c.before.only(changed)
	}
	if retagged {
		update.Headers.RemovedTags = left.Headers.Tags
	}
	return []message{update}, nil
}

func sameValue(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

func (c *consumer) mirrorChange(changed change) {
	if c.mirror == nil {
		return
	}
	delete(c.mirror, changed.oldKey)
	if changed.after != nil {
		c.mirror[changed.newKey] = changed.after
	}
}
