//go:build pins

package pins

import (
	_ "github.com/envtest-gc/envtest-gc/envtestmgr" // Its tests run from this module too, on the newest controller-runtime.
)
