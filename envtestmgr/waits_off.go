//go:build nowait

package envtestmgr

import "os"

// This build exists to show that the property test fails without each of
// Settle's waits: see "make mutation".
var leftOut = os.Getenv("ENVTESTMGR_WITHOUT")

func waitsFor(wait string) bool { return wait != leftOut }
