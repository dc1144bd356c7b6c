package standin

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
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

// invalidError is a request's fault.
type invalidError struct{ field, message string }

func (i invalidError) Error() string { return i.field + ": " + i.message }

// refuse answers a request that could not be validated.
func refuse(w http.ResponseWriter, err error) {
	if invalid, ok := errors.AsType[invalidError](err); ok {
		reply(w, http.StatusBadRequest, object{"message": "Invalid request", "errors": object{invalid.field: []string{invalid.message}}})
	} else if errors.As(err, new(crashError)) {
		reply(w, http.StatusInternalServerError, object{"error": "Internal server error"})
	} else {
		unavailable(w, 1, "Cannot connect to the database")
	}
}

// knownError is a reason for having no snapshot that Electric has a name for.
type knownError string

func (k knownError) Error() string { return string(k) }

func snapshotFailed(w http.ResponseWriter, r *http.Request, err error) {
	switch state := sqlState(err); {
	case schemaChanged(err):
		refetch(w, r, "")
	case errors.As(err, new(knownError)), state == insufficientPrivilege, state == queryCanceled:
		w.Header().Set("Electric-Internal-Known-Error", "true")
		unavailable(w, 10, err.Error())
	default:
		reply(w, http.StatusInternalServerError, object{"message": "No snapshot: " + err.Error()})
	}
}

// refetch answers 409, and names the replacement if there is one.
func refetch(w http.ResponseWriter, r *http.Request, replacement string) {
	cacheable(w, r, "max-age=1, must-revalidate")
	if replacement != "" {
		w.Header().Set("Electric-Handle", replacement)
		cacheable(w, r, "max-age=60, must-revalidate")
	}
	reply(w, http.StatusConflict, []message{{Headers: headers{Control: "must-refetch"}}})
}

func cacheable(w http.ResponseWriter, r *http.Request, lifetime string) {
	w.Header().Set("Cache-Control", "public, "+lifetime)
	if r.Method == http.MethodPost {
		w.Header().Set("Cache-Control", "no-cache")
	}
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
			query = url.Values{"table": query["table"]}
		}
		d, err := e.resolve(r.Context(), parseRequest(query))
		if err != nil {
			refuse(w, err)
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
		refuse(w, invalidError{"handle", "can't be blank when table is missing"})
		return
	}
	s := e.byHandle(handle)
	if s == nil {
		reply(w, http.StatusNotFound, object{"message": "No existing shape found"})
		return
	}
	e.remove([]*shape{s}, errStopped)
	w.WriteHeader(http.StatusAccepted)
}
