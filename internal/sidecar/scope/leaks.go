package scope

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// Leak is an object that is left of a scope.
type Leak struct {
	object.Ref
	// Why is a clause, such as "it has no owner".
	Why string `json:"why"`
}

func (l Leak) String() string {
	return l.Ref.String() + " stays: " + l.Why
}

// Leaks returns what the mirror has left of the scope.
func (s Scope) Leaks(ctx context.Context) ([]Leak, error) {
	members, err := s.members(ctx, nil)
	if err != nil {
		return nil, err
	}
	leaks := make([]Leak, len(members))
	s.Mirror.Read(func(state *mirror.State) {
		for i, o := range members {
			leaks[i] = Leak{o.Ref(), whyLeft(state, o)}
		}
	})
	return leaks, nil
}

func whyLeft(state *mirror.State, o *mirror.Object) string {
	if o.Terminating() {
		return "it is terminating, and " + whatHolds(o)
	}
	owners := ownership.Owners(state, o)
	if len(owners) == 0 {
		return "it has no owner"
	}
	// One owner that cannot be checked stops the collector, whatever the others' state.
	if i := slices.IndexFunc(owners, func(owner ownership.Owner) bool {
		return owner.Status == ownership.NotServed || owner.Status == ownership.Namespaced
	}); i >= 0 {
		return "its reference is invalid: its owner " + owners[i].String() + " " + owners[i].Describe()
	}
	owner := owners[max(0, slices.IndexFunc(owners, func(owner ownership.Owner) bool { return owner.Status == ownership.Exists }))]
	return "its owner " + owner.String() + " " + owner.Describe()
}

func whatHolds(o *mirror.Object) string {
	finalizers := slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return f == metav1.FinalizerDeleteDependents })
	switch {
	case len(finalizers) == 1:
		return "finalizer " + object.Text(finalizers[0]) + " holds it"
	case len(finalizers) > 1:
		return "finalizers " + object.Text(strings.Join(finalizers, ", ")) + " hold it"
	case len(o.Finalizers) > 0:
		return "waits for its dependents"
	case o.Is(mirror.Pods):
		return "waits for a kubelet"
	case o.Is(mirror.Namespaces):
		return "waits for its contents, or for a finalizer in its spec"
	}
	return "waits for the server to remove it"
}
