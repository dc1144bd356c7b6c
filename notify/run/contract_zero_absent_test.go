//go:build !tools || !linux

package run_test

import "testing"

func init() {
	downstreams["zero"] = func(t *testing.T) *downstream {
		t.Skip("a real Zero needs Linux and -tags tools")
		return nil
	}
}
