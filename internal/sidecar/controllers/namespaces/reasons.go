package namespaces

import (
	"context"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Reasons says why the controller deletes an object, or finalizes a namespace.
func Reasons(*mirror.Mirror, *mirror.Object) journal.Reason {
	return func(_ context.Context, a *journal.Action) {
		a.Why = "its namespace was deleted"
		if a.Verb == journal.FinalizerRemoved {
			a.Why = "nothing was left in it"
		}
	}
}
