package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (e *Electric) serve(w http.ResponseWriter, r *http.Request) {
	var intercept func(http.ResponseWriter, *http.Request, http.Handler)
	if e.locked(func() { intercept = e.intercept }); intercept != nil {
		intercept(w, r, http.HandlerFunc(e.route))
		return
	}
	e.route(w, r)
}

func (e *Electric) route(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Electric-Server", "ElectricSQL/"+e.options.Version)
	w.Header().Set("Cache-Control", "no-store")
	var health string
	e.locked(func() { health = e.health })
	switch {
	case r.URL.Path == "/v1/health" && health == "active":
		reply(w, http.StatusOK, object{"status": health})
	case r.URL.Path == "/v1/health":
		reply(w, http.StatusAccepted, object{"status": health})
	case r.URL.Path != "/v1/shape", r.Method == http.MethodPost && e.before(1, 4, 0):
		http.Error(w, "Not found", http.StatusNotFound)
	case r.URL.Query().Get("secret") != Secret:
		reply(w, http.StatusUnauthorized, object{"message": "Unauthorized - Invalid API secret"})
	case health == "starting", health == "waiting" && r.Method == http.MethodDelete, e.wake() != nil:
		unavailable(w, 5, "Timeout waiting for the stack to be ready")
	case r.Method == http.MethodDelete:
		e.delete(w, r)
	default:
		e.get(w, r, health == "waiting")
	}
}

type object map[string]any

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func unavailable(w http.ResponseWriter, seconds int, message string) {
	w.Header().Set("Retry-After", strconv.Itoa(seconds))
	reply(w, http.StatusServiceUnavailable, object{"message": message})
}

func invalid(w http.ResponseWriter, field, message string) {
	reply(w, http.StatusBadRequest, object{"message": "Invalid request", "errors": object{field: []string{message}}})
}

// refetch answers 409, and names the replacement if there is one.
func refetch(w http.ResponseWriter, r *http.Request, replacement string) {
	cacheable(w, r, "max-age=1, must-revalidate")
	if replacement != "" {
		w.Header().Set("Electric-Handle", replacement)
		cacheable(w, r, "max-age=60, must-revalidate")
	}
	reply(w, http.StatusConflict, []message{{Headers: object{"control": "must-refetch"}}})
}

func cacheable(w http.ResponseWriter, r *http.Request, lifetime string) {
	w.Header().Set("Cache-Control", "public, "+lifetime)
	if r.Method == http.MethodPost {
		w.Header().Set("Cache-Control", "no-cache")
	}
}

// define validates a request against the inspector, and answers it if invalid.
func (e *Electric) define(w http.ResponseWriter, r *http.Request) (definition, bool) {
	query := r.URL.Query()
	parts := identifiers(query.Get("table"), '.')
	if len(parts) == 1 {
		parts = []string{"public", parts[0]}
	}
	if len(parts) != 2 || parts[1] == "" {
		invalid(w, "table", "can't be blank")
		return definition{}, false
	}
	n := name{parts[0], parts[1]}
	t, err := e.inspect(r.Context(), n)
	if errors.Is(err, errNoTable) {
		invalid(w, "table", "Table "+n.quoted()+" does not exist. If the name has capitals, quote it.")
		return definition{}, false
	} else if err != nil {
		unavailable(w, 1, "Cannot connect to the database")
		return definition{}, false
	}
	d := definition{table: t, where: bind(query), columns: t.names(), changesOnly: query.Get("log") == "changes_only"}
	if query.Has("columns") {
		d.columns = identifiers(query.Get("columns"), ',')
	}
	if missing := without(t.key(), d.columns); len(missing) > 0 {
		invalid(w, "columns", "The list of columns must include all primary key columns, missing: "+strings.Join(missing, ", "))
		return d, false
	}
	if unknown := without(d.columns, t.names()); len(unknown) > 0 {
		invalid(w, "columns", "The following columns are not found on the table: "+strings.Join(unknown, ", "))
		return d, false
	}
	slices.Sort(d.columns)
	d.allColumns = !query.Has("columns")
	if _, err := e.admits(r.Context(), d, nil); err != nil {
		invalid(w, "where", err.Error())
		return d, false
	}
	return d, true
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}

var placeholder = regexp.MustCompile(`\$\d+`)

func bind(query url.Values) string {
	return placeholder.ReplaceAllStringFunc(query.Get("where"), func(number string) string {
		return "'" + strings.ReplaceAll(query.Get("params["+number[1:]+"]"), "'", "''") + "'"
	})
}

func (e *Electric) get(w http.ResponseWriter, r *http.Request, readOnly bool) {
	query := r.URL.Query()
	offset, handle := query.Get("offset"), query.Get("handle")
	live := query.Has("live") && query.Get("live") != "false"
	starting := offset == "-1" || offset == "now"
	switch {
	case offset == "":
		invalid(w, "offset", "can't be blank")
		return
	case starting && live:
		invalid(w, "live", "can't be true when offset is "+offset)
		return
	case !starting && handle == "":
		invalid(w, "handle", "can't be blank when offset != -1")
		return
	}
	d, ok := e.define(w, r)
	if !ok {
		return
	}
	if readOnly && e.find(d) == nil {
		unavailable(w, 5, "Timeout waiting for the replication lock")
		return
	}
	// The shape is created before the handle is looked at, so a request with a
	// dead handle creates a replacement.
	s, err := e.findOrCreate(r.Context(), d)
	switch {
	case errors.Is(err, errSchemaChanged):
		refetch(w, r, "")
	case err != nil:
		unavailable(w, 1, "Failed to create shape, please retry")
	case !starting && handle != s.handle:
		refetch(w, r, s.handle)
	default:
		e.send(w, r, s, offset, live)
	}
}

func (e *Electric) send(w http.ResponseWriter, r *http.Request, s *shape, offset string, live bool) {
	var log []message
	var grew chan struct{}
	var lsn uint64
	readLog := func() { log, grew, lsn = s.log, s.grew, e.lastLSN }
	e.locked(readLog)
	position, _, _ := strings.Cut(offset, "_")
	from, _ := strconv.Atoi(position)
	if offset == "now" {
		from = len(log)
	}
	if from > len(log) {
		invalid(w, "offset", "out of bounds for this shape")
		return
	}
	if live && from == len(log) {
		e.locked(func() { e.polled++ })
		select {
		case <-s.gone:
			refetch(w, r, "")
			return
		case <-r.Context().Done():
			return
		case <-grew:
		case <-time.After(e.options.LongPoll):
		}
		e.locked(readLog)
	}
	header := w.Header()
	header.Set("Electric-Handle", s.handle)
	if live {
		header.Set("Electric-Cursor", strconv.FormatInt(time.Now().UnixMicro(), 10))
		cacheable(w, r, "max-age=5, stale-while-revalidate=5")
	} else {
		header.Set("Electric-Schema", s.schema())
		cacheable(w, r, "max-age=60, stale-while-revalidate=300")
	}
	if offset == "-1" {
		header.Set("Electric-Offset", "0_0")
		cacheable(w, r, "max-age=604800, s-maxage=3600, stale-while-revalidate=2629746")
		reply(w, http.StatusOK, append([]message{}, s.initial...))
		return
	}
	header.Set("Electric-Offset", "0_inf")
	if len(log) > 0 {
		header.Set("Electric-Offset", fmt.Sprintf("%d_0", len(log)))
	}
	header.Set("Electric-Up-To-Date", "")
	reply(w, http.StatusOK, append(slices.Clone(log[max(from, 0):]),
		message{Headers: object{"control": "up-to-date", "global_last_seen_lsn": strconv.FormatUint(lsn, 10)}}))
}

func (s *shape) schema() string {
	schema := object{}
	for _, c := range s.table.columns {
		if slices.Contains(s.columns, c.Name) {
			described := object{"type": c.Type, "not_null": c.NotNull}
			if c.KeyIndex >= 0 {
				described["pk_index"] = c.KeyIndex
			}
			schema[c.Name] = described
		}
	}
	encoded, _ := json.Marshal(schema)
	return string(encoded)
}

// delete removes one shape, never a table's.
func (e *Electric) delete(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	handle := query.Get("handle")
	switch {
	case !e.options.AllowDelete:
		reply(w, http.StatusMethodNotAllowed, object{"message": "DELETE not allowed"})
		return
	case query.Has("table"):
		if e.before(1, 7, 11) {
			r.URL.RawQuery = url.Values{"table": query["table"]}.Encode()
		}
		d, ok := e.define(w, r)
		if !ok {
			return
		}
		switch s := e.find(d); {
		case s == nil:
			handle = ""
		case handle != "" && handle != s.handle:
			reply(w, http.StatusBadRequest, object{"message": "The shape definition and the handle do not match"})
			return
		default:
			handle = s.handle
		}
	case handle == "":
		invalid(w, "handle", "can't be blank when table is missing")
		return
	}
	if e.remove(func(s *shape) bool { return s.handle == handle }) == nil {
		reply(w, http.StatusNotFound, object{"message": "No existing shape found"})
		return
	}
	w.WriteHeader(http.StatusAccepted)
}
