package sql_test

import (
	"testing"
	"time"
)

// BenchmarkTransactionCapture reports as capture-µs/op what a capture adds to a
// transaction that holds its locks, round trip included.
func BenchmarkTransactionCapture(b *testing.B) {
	db := installed(b, items+`DO $$ BEGIN FOR i IN 1..50 LOOP EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i); END LOOP; END $$`)
	for i, change := range []string{"CREATE TABLE young (id int PRIMARY KEY)", "ALTER TABLE items ADD note text", "DROP TABLE items"} {
		b.Run([]string{"create", "add_column", "drop"}[i], func(b *testing.B) {
			conn := db.Conn()
			var spent time.Duration
			for b.Loop() {
				run(b, conn, "BEGIN;"+change)
				start := time.Now()
				run(b, conn, "SELECT count(*) FROM shapedrop.capture_transaction('test')")
				spent += time.Since(start)
				run(b, conn, "ROLLBACK")
			}
			b.ReportMetric(float64(spent.Microseconds())/float64(b.N), "capture-µs/op")
		})
	}
}
