package standin

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// get answers GET and POST. It creates the shape before it looks at the handle,
// and then may wait for the table to be published and read:
//
//	request                               waits   if the snapshot fails
//	a handle that is not the shape's      no      409 with the new handle, as always
//	offset=now, with any living handle    no      200
//	offset=now, otherwise                 yes     200, with a handle that is about to go
//	any other                             yes     409, 500 or 503
func (e *Electric) get(w http.ResponseWriter, r *http.Request, readOnly bool) {
	query := r.URL.Query()
	position, handle := query.Get("offset"), query.Get("handle")
	live := query.Has("live") && query.Get("live") != "false"
	starting := position == "-1" || position == "now"
	from, valid := parseOffset(position)
	var d definition
	var err error
	switch {
	case position == "":
		err = invalidError{"offset", "can't be blank"}
	case !starting && !valid:
		err = invalidError{"offset", "has invalid format"}
	case starting && live:
		err = invalidError{"live", "can't be true when offset is " + position}
	case !starting && handle == "":
		err = invalidError{"handle", "can't be blank when offset != -1"}
	default:
		d, err = e.resolve(r.Context(), parseRequest(query))
	}
	if err != nil {
		refuse(w, err)
		return
	}
	if readOnly && e.find(d) == nil {
		unavailable(w, 5, "Timeout waiting for the replication lock")
		return
	}
	waits := position != "now" || e.byHandle(handle) == nil
	a := answer{Electric: e, w: w, r: r, shape: e.findOrCreate(d), live: live, readOnly: readOnly}
	if !starting && handle != a.shape.handle {
		refetch(w, r, a.shape.handle)
		return
	}
	if waits {
		select {
		case <-a.shape.started:
		case <-r.Context().Done():
			return
		}
	}
	switch {
	case position == "now":
		lsn := a.lastSeen()
		log, _ := a.log()
		a.send(nil, lastOffset(log), &lsn)
	case a.shape.failure != nil:
		snapshotFailed(w, r, a.shape.failure)
	case position == "-1":
		a.sendSnapshot(0)
	case from.lsn == 0 && from.position < a.lastChunk():
		a.sendSnapshot(from.position + 1)
	default:
		a.sendLog(from)
	}
}

// answer is the reply to a valid request with the right handle.
type answer struct {
	*Electric
	w              http.ResponseWriter
	r              *http.Request
	shape          *shape
	live, readOnly bool
}

// filesDeleted reports whether this instance waits, and the other has removed the shape.
func (a answer) filesDeleted() bool { return a.readOnly && a.shape.removed() }

func (a answer) log() ([]message, <-chan struct{}) {
	if a.filesDeleted() {
		return nil, nil
	}
	return a.shape.log.read()
}

// lastSeen moves only with a transaction that the slot carries. An instance that
// reads no slot gives the shape's own last one.
func (a answer) lastSeen() (lsn uint64) {
	if a.locked(func() { lsn = a.lastLSN }); lsn == 0 {
		log, _ := a.log()
		return lastOffset(log).lsn
	}
	return lsn
}

func (a answer) lastChunk() uint64 { return uint64((len(a.shape.initial) - 1) / a.options.Chunk) }

// sendSnapshot never says up-to-date.
func (a answer) sendSnapshot(chunk uint64) {
	rest := a.shape.initial[int(chunk)*a.options.Chunk:]
	if a.filesDeleted() {
		rest = nil
	}
	a.send(rest[:min(len(rest), a.options.Chunk)], offset{0, chunk}, nil)
}

// sendLog cuts the log at fixed places, so a chunk can end inside a transaction.
func (a answer) sendLog(from offset) {
	lsn := a.lastSeen()
	log, grew := a.log()
	beyond := from.compare(lastOffset(log)) > 0
	if beyond || a.live && (len(log) == 0 || from == lastOffset(log)) {
		patience := a.options.LongPoll
		if beyond {
			patience /= 2
		}
		if !a.hold(grew, patience) {
			return
		}
		lsn = a.lastSeen()
		if log, _ = a.log(); from.compare(lastOffset(log)) > 0 {
			refuse(a.w, invalidError{"offset", "out of bounds for this shape"})
			return
		}
	}
	first, _ := slices.BinarySearchFunc(log, from.next(), func(m message, o offset) int { return m.offset.compare(o) })
	end := min(len(log), (first/a.options.Chunk+1)*a.options.Chunk)
	reached := lastOffset(log[:end])
	if lsn = max(lsn, reached.lsn); a.live && first < end {
		lsn = reached.lsn
	}
	if end < len(log) {
		a.send(log[first:end], reached, nil)
		return
	}
	a.send(log[first:end], reached, &lsn)
}

// hold reports false if the request is over. Nothing wakes a poll on a waiting instance.
func (a answer) hold(grew <-chan struct{}, patience time.Duration) bool {
	gone := a.shape.gone
	if a.readOnly {
		grew, gone = nil, nil
	}
	a.locked(func() { a.polled++ })
	select {
	case <-gone:
		refetch(a.w, a.r, "")
		return false
	case <-a.r.Context().Done():
		return false
	case <-grew:
	case <-time.After(patience):
	}
	return true
}

// send says up-to-date if it is given the LSN to say it with.
func (a answer) send(messages []message, reached offset, upToDate *uint64) {
	header := a.w.Header()
	header.Set("Electric-Handle", a.shape.handle)
	header.Set("Electric-Offset", reached.String())
	if a.live {
		header.Set("Electric-Cursor", strconv.FormatInt(time.Now().UnixMicro(), 10))
		cacheable(a.w, a.r, "max-age=5, stale-while-revalidate=5")
	} else {
		header.Set("Electric-Schema", a.shape.schema())
		cacheable(a.w, a.r, "max-age=60, stale-while-revalidate=300")
	}
	if a.r.URL.Query().Get("offset") == "-1" {
		cacheable(a.w, a.r, "max-age=604800, s-maxage=3600, stale-while-revalidate=2629746")
	}
	body := append([]message{}, messages...)
	if upToDate != nil {
		header.Set("Electric-Up-To-Date", "")
		body = append(body, message{Headers: headers{Control: "up-to-date", LastSeen: strconv.FormatUint(*upToDate, 10)}})
	}
	reply(a.w, http.StatusOK, body)
}

func (s *shape) schema() string {
	schema := object{}
	for _, name := range s.columns {
		c := s.table.column(name)
		described := object{"type": c.Type, "not_null": c.NotNull}
		if c.KeyIndex >= 0 {
			described["pk_index"] = c.KeyIndex
		}
		schema[name] = described
	}
	encoded, _ := json.Marshal(schema)
	return string(encoded)
}
