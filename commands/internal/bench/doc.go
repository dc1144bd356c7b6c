// Package bench holds no code, only the benchmarks of the built program, each
// side by side with what it is measured against. docs/performance.md has the
// command and the figures.
package bench
