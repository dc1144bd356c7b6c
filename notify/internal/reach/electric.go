package reach

import (
	"fmt"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// OnceShaped returns the obstacles that would arise if a client asked Electric for each table.
// Electric then adds the table to its publication, and sets REPLICA IDENTITY FULL on it.
func (p Publisher) OnceShaped(publication string) (found []Obstacle) {
	own := p.Publication(publication)
	for _, t := range p.Tables {
		if own == nil || t.Partitioned || t.Unlogged || t.FromExtension {
			continue
		}
		shaped, listing := *t, *own
		shaped.Identity, shaped.Partition = "f", false
		listing.Members = map[uint32]catalog.Member{t.OID: {}}
		f := identityFault(&catalog.Catalog{Version: p.Version, Publications: []*catalog.Publication{&listing}}, &shaped)
		// One that is refused as it stands is among the Obstacles.
		if _, refused := refusal(p.Catalog, t); f.why != "" && !refused {
			found = append(found, Obstacle{
				Key: key("shaped", t.OID, publication), Table: t.Name, Severity: Limits, Kind: Refused,
				What: fmt.Sprintf("once Electric has a shape on it, and so REPLICA IDENTITY FULL, %s %s, so the publisher refuses every UPDATE and DELETE of it", t.Name, f.why),
			}.mendedBy(f.advice))
		}
		// Electric does not set the identity of the partitions of a table that it is asked for.
		if t.Partition && t.Identity != "f" {
			found = append(found, NotFull(t))
		}
	}
	return found
}

// NotFull returns the obstacle for a table whose updates Electric may get with too few old values.
func NotFull(t *catalog.Table) Obstacle {
	return Obstacle{
		Key: key("narrower", t.OID, ""), Table: t.Name, Severity: Limits, Kind: Narrower,
		What: fmt.Sprintf("%s lacks REPLICA IDENTITY FULL, so if a shape holds its rows, an update makes Electric drop every shape of every table", t.Name),
	}.mendedBy(run(setIdentity(t, "FULL")))
}
