package testutil

import (
	"context"
	"errors"
	"path"
	"sync"
	"testing"
)

// A pool lends each cluster to one test at a time, and starts another when none
// is idle. Tests on one cluster would hold each other up: creating a slot waits
// for every open write transaction, and every walsender reads all of the WAL.
type pool struct {
	mu        sync.Mutex
	all, idle []*Cluster
	// leased is keyed by the test's name.
	leased map[string]*Cluster
}

var (
	// plainPool serves NewDB, and nodePools serve a Topology's U, F, D and S.
	plainPool pool
	nodePools [4]pool

	shared struct {
		once    sync.Once
		cluster *Cluster
		err     error
	}
)

// NewDB creates an empty database on a cluster that no other test uses until this
// one ends. All of a test's databases, and then its subtests', are on that cluster.
// A later test will find the roles that this one leaves there.
func NewDB(t testing.TB) *DB {
	t.Helper()
	return plainPool.lease(t, nil).NewDB(t)
}

// Shared returns one cluster for all of a package's tests that ask for it, and
// starts it on first use. It is not the one that NewDB uses.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	shared.once.Do(func() { shared.cluster, shared.err = start(t, nil) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.cluster
}

// lease returns the cluster that t or one of its parents holds, or else takes one
// until t ends. prepare, if not nil, runs once on a newly started cluster.
func (p *pool) lease(t testing.TB, prepare func(*Cluster, context.Context) error) *Cluster {
	t.Helper()
	cluster, held := p.take(t.Name())
	if held {
		return cluster
	}
	if cluster == nil {
		var err error
		if cluster, err = start(t, nil); err != nil {
			t.Fatal(err)
		}
		p.mu.Lock()
		p.all = append(p.all, cluster)
		p.mu.Unlock()
		if prepare != nil {
			if err := prepare(cluster, context.Background()); err != nil {
				t.Fatal(err)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leased == nil {
		p.leased = map[string]*Cluster{}
	}
	p.leased[t.Name()] = cluster
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.leased, t.Name())
		// A test that failed may have left it in any state.
		if !t.Failed() {
			p.idle = append(p.idle, cluster)
		} else if err := cluster.stop(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

// take returns the cluster that the test holds already, or an idle one, or nil.
func (p *pool) take(test string) (cluster *Cluster, held bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; test != "." && test != "/"; test = path.Dir(test) {
		if cluster, held = p.leased[test]; held {
			return cluster, true
		}
	}
	if last := len(p.idle) - 1; last >= 0 {
		cluster, p.idle = p.idle[last], p.idle[:last]
	}
	return cluster, false
}

func stopPools() error {
	clusters := plainPool.all
	for i := range nodePools {
		clusters = append(clusters, nodePools[i].all...)
	}
	if shared.cluster != nil {
		clusters = append(clusters, shared.cluster)
	}
	var stopping sync.WaitGroup
	errs := make([]error, len(clusters))
	for i, cluster := range clusters {
		stopping.Go(func() { errs[i] = cluster.stop() })
	}
	stopping.Wait()
	return errors.Join(errs...)
}
