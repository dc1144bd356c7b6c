package electric

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/sql"
)

// Discover returns the Electrics that show in a database.
// Postgres knows no URL, so an instance has only the names that tell its stream from
// another. It only reads, and needs no privilege.
func Discover(ctx context.Context, db sql.DB) (instances []Instance, _ error) {
	server, err := electricdb.ReadServer(ctx, db)
	streams := server.Streams()
	// One that is stopped and had a temporary slot, or that reads a standby, shows only by its publication.
	for _, name := range slices.Sorted(maps.Keys(server.Publications)) {
		if electricdb.IsPublication(name) && !slices.ContainsFunc(streams, func(s electricdb.Stream) bool { return s.Publication == name }) {
			streams = append(streams, electricdb.Stream{Publication: name})
		}
	}
	for _, stream := range streams {
		instance := Instance{Slot: stream.Name, Publication: stream.Publication}
		if id, usual := strings.CutPrefix(stream.Publication, electricdb.PublicationPrefix); usual && id != "" {
			instance.StreamID, instance.Publication = id, ""
			// Such a name is the stream id's, or a temporary slot's random one, which will not last.
			if strings.HasPrefix(stream.Name, electricdb.SlotPrefix) {
				instance.Slot = ""
			}
		}
		if !slices.Contains(instances, instance) {
			instances = append(instances, instance)
		}
	}
	return instances, err
}
