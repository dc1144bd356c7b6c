package powersyncstandin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type object = map[string]any

func (s *StandIn) routes() http.Handler {
	mux := http.NewServeMux()
	for route, handler := range map[string]func(http.ResponseWriter, *http.Request, []source){
		"POST /api/admin/v1/diagnostics":    s.diagnostics,
		"GET /api/sync-rules/v1/current":    s.current,
		"POST /api/sync-rules/v1/deploy":    s.deployRules,
		"POST /api/sync-rules/v1/reprocess": s.reprocess,
		"POST /sync/stream":                 s.syncStream,
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			if given := r.Header.Get("Authorization"); given != "Bearer "+Token && given != "Token "+Token {
				refuse(w, http.StatusUnauthorized, "PSYNC_S2101", "Authorization failed")
			} else if sources, err := s.sources(r.Context()); err != nil {
				refuse(w, http.StatusInternalServerError, "PSYNC_S2001", "Something went wrong")
			} else {
				s.locked(func() { handler(w, r, sources) })
			}
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var controls Controls
		if s.locked(func() { controls = s.controls }); controls.Intercept != nil {
			controls.Intercept(w, r, mux)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

func answer(w http.ResponseWriter, data object) { _ = json.NewEncoder(w).Encode(object{"data": data}) }

func refuse(w http.ResponseWriter, status int, code, description string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(object{"error": object{"code": code, "status": status, "description": description}})
}

func (s *StandIn) diagnostics(w http.ResponseWriter, _ *http.Request, sources []source) {
	data := object{"connections": []object{{"id": "default", "connected": true, "errors": []object{}}}}
	for key, each := range map[string]*stream{"active_sync_rules": s.active, "deploying_sync_rules": s.deploying} {
		if each != nil {
			data[key] = each.status(sources)
		}
	}
	answer(w, data)
}

// status lists a wildcard only by the tables that it matches now, and repeats each
// table's errors among the stream's.
func (s *stream) status(sources []source) object {
	tables, errors := []object{}, []object{}
	list := func(schema, name string, own ...object) {
		tables = append(tables, object{"schema": schema, "name": name, "errors": append([]object{}, own...)})
		errors = append(errors, own...)
	}
	for _, rule := range s.rules {
		listed := len(tables)
		for _, source := range sources {
			switch {
			case source.Schema != rule.schema || !rule.matches(source.relation):
			case source.Published:
				list(source.Schema, source.Name)
			default:
				list(source.Schema, source.Name, object{"level": "fatal", "message": fmt.Sprintf("%s is not published", source.Name)})
			}
		}
		if len(tables) == listed && !strings.HasSuffix(rule.table, "%") {
			list(rule.schema, rule.table, object{"level": "warning", "message": fmt.Sprintf("there is no table %s", rule.table)})
		}
	}
	if s.fatal != "" {
		errors = append(errors, object{"level": "fatal", "message": s.fatal})
	}
	connection := object{"id": "default", "tag": "default", "slot_name": s.slot, "initial_replication_done": s.lastLSN != 0, "tables": tables}
	if s.lastLSN != 0 {
		connection["last_lsn"] = spell(s.lastLSN)
	}
	return object{"connections": []object{connection}, "errors": errors}
}

func (s *StandIn) current(w http.ResponseWriter, _ *http.Request, _ []source) {
	if s.active == nil {
		refuse(w, http.StatusUnprocessableEntity, "PSYNC_S4104", "No active sync config")
		return
	}
	answer(w, object{"current": s.active.describe(), "next": s.deploying.describe()})
}

func (s *stream) describe() object {
	if s == nil {
		return nil
	}
	patterns := []object{}
	for _, rule := range s.rules {
		patterns = append(patterns, object{"schema": rule.schema, "pattern": rule.table, "wildcard": strings.HasSuffix(rule.table, "%")})
	}
	return object{"slot_name": s.slot, "valid": true, "source_tables": patterns}
}

var selectsFrom = regexp.MustCompile(`FROM "(.*?)"\."(.*?)"`)

func (s *StandIn) deployRules(w http.ResponseWriter, r *http.Request, _ []source) {
	var request struct{ Content string }
	_ = json.NewDecoder(r.Body).Decode(&request)
	var rules []pattern
	for _, match := range selectsFrom.FindAllStringSubmatch(request.Content, -1) {
		rules = append(rules, pattern{match[1], match[2]})
	}
	answer(w, object{"slot_name": s.deploy(rules)})
}

func (s *StandIn) reprocess(w http.ResponseWriter, _ *http.Request, _ []source) {
	switch {
	case s.deploying != nil:
		refuse(w, http.StatusConflict, "PSYNC_S4106", "Busy processing sync config")
	case s.active == nil:
		refuse(w, http.StatusUnprocessableEntity, "PSYNC_S4104", "No active sync config")
	default:
		s.reprocesses++
		answer(w, object{"slot_name": s.deploy(slices.Clone(s.active.rules))})
	}
}

// syncStream sends the last checkpoint, as it would to a new client, and then ends.
func (s *StandIn) syncStream(w http.ResponseWriter, _ *http.Request, _ []source) {
	operations := []object{}
	if s.active != nil {
		for _, t := range s.active.served {
			for identity, r := range t.rows {
				data, _ := json.Marshal(r)
				operations = append(operations, object{
					"op": "PUT", "object_type": t.Name, "object_id": r["id"], "subkey": fmt.Sprint(t.OID, identity), "data": string(data),
				})
			}
		}
	}
	answer(w, object{"bucket": "all[]", "data": operations})
	_ = json.NewEncoder(w).Encode(object{"checkpoint_complete": object{}})
}
