//go:build pins

// Package pins keeps in go.mod the staging modules that nothing else imports.
// k8s.io/kubernetes requires them at v0.0.0, which does not exist, so without
// their real versions "go list -m all" and editors fail.
package pins

import (
	_ "k8s.io/code-generator" // pinned
)
