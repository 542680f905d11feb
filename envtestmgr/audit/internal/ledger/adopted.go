package ledger

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// guardAdopted refuses to delete objects of the run's that have an older dependent. No ledger
// sees the write by which a ReplicaSet adopts a Pod, but the sidecar's history has it.
func (l *Ledger) guardAdopted(ctx context.Context, call apicall.Call, targets []unstructured.Unstructured) error {
	if len(targets) == 0 || slices.Contains(l.cluster.Fresh, call.Namespace) {
		return nil
	}
	doomed := sets.New[types.UID]()
	for _, target := range targets {
		doomed.Insert(target.GetUID())
	}
	// A ReplicaSet that has only just been made would adopt between this look and its deletion.
	if err := l.cluster.Link.SettleSidecar(ctx, l.Extent()); err != nil && !errors.Is(err, bridge.ErrObstructed) && !errors.Is(err, bridge.ErrPaused) {
		return err
	}
	history, err := l.cluster.Link.WritesSince(ctx, l.scope.Revision)
	if err != nil {
		return err
	}
	seen := sets.New[state.Ref]()
	for _, w := range history.Writes {
		ref := state.Ref{Resource: w.GroupResource(), Namespace: w.Namespace, Name: w.Name}
		wasThere := w.Type == watch.Modified && !seen.Has(ref)
		seen.Insert(ref)
		if !wasThere || call.Namespace != "" && call.Namespace != w.Namespace || slices.Contains(l.cluster.Fresh, homeOf(ref)) {
			continue
		}
		o, err := l.read(ctx, entry{Ref: ref, version: w.Version})
		if err != nil {
			return err
		}
		if taken, err := l.dependsOn(ctx, o, doomed, sets.New[types.UID]()); err != nil {
			return err
		} else if taken {
			return OlderError{call, "take along " + o.String()}
		}
	}
	return nil
}

// dependsOn follows the owners of owners too, which may form a cycle.
func (l *Ledger) dependsOn(ctx context.Context, o state.Object, doomed, visited sets.Set[types.UID]) (bool, error) {
	if o.Unstructured == nil || visited.Has(o.GetUID()) {
		return false, nil
	}
	visited.Insert(o.GetUID())
	for _, reference := range o.GetOwnerReferences() {
		if doomed.Has(reference.UID) {
			return true, nil
		}
		owner, err := l.livingOwner(ctx, o, reference)
		if err != nil {
			return false, err
		}
		if depends, err := l.dependsOn(ctx, owner, doomed, visited); depends || err != nil {
			return depends, err
		}
	}
	return false, nil
}
