//go:build !nowait

package envtestmgr

// waitsFor names each of Settle's waits, so that waits_off.go can take it out.
func waitsFor(string) bool { return true }
