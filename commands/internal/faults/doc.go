// Package faults holds no code, only the tests that kill the built program, or
// break what is around it, and then check that nothing was missed or falsely
// confirmed.
package faults
