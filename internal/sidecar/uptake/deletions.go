package uptake

import (
	"fmt"
	"maps"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// deletions follows the server as it deletes each object of a deleted CRD, and
// then the CRD if none is left. The mirror shows all of that.
type deletions struct {
	mu     sync.Mutex // comes after the mirror's lock
	stages map[types.UID]stage
}

// stage is how far the deletion of a CRD has come.
type stage struct {
	revision      uint64 // the CRD's
	left, unasked int    // its objects, and those that have not been deleted
	since         time.Time
}

func deletedCRDs(m *mirror.Mirror) (crds []*mirror.Object) {
	m.Read(func(state *mirror.State) {
		for crd := range state.OfKind(mirror.CRDs) {
			if crd.Terminating() {
				crds = append(crds, crd)
			}
		}
	})
	return crds
}

// check reports whether the server is about to delete something in x, and fails if it is overdue.
func (d *deletions) check(m *mirror.Mirror, deleted *mirror.Object, x Extent) (underWay bool, err error) {
	resource := schema.ParseGroupResource(deleted.Name)
	m.Read(func(state *mirror.State) {
		crd := state.ByUID(deleted.UID)
		// What the sidecar cannot list, the server cannot either. Settle says that by itself.
		if crd == nil || !crd.WaitsOn(apiextensionsv1.CustomResourceCleanupFinalizer) || state.Unlistable()[resource] != nil {
			return
		}
		whole, now := x.Has(crd), stage{revision: crd.Revision}
		var awaited *mirror.Object
		for o := range state.OfKind(resource) {
			if o.Resource.CRD != crd.UID { // It is of a built-in kind that hides the CRD.
				break
			}
			if now.left++; !o.Terminating() {
				now.unasked++
				if awaited == nil && (whole || o.Namespace == "" || x.Has(o)) {
					awaited = o
				}
			}
		}
		// After a conflict, the server leaves a CRD alone for five minutes. An empty one harms nothing.
		stalled := time.Since(d.reach(state, crd.UID, now)) > patience
		underWay = !stalled && (awaited != nil || whole && now.left == 0)
		if stalled && awaited != nil && (x.Has(awaited) || crd.TerminatingSince > x.Since) {
			err = fmt.Errorf("the API server has not deleted %s within %s, though its CRD is deleted (an edit of the CRD has it try again)", awaited.Ref(), patience)
		}
	})
	return underWay, err
}

// reach returns when the deletion was first seen at that stage.
func (d *deletions) reach(state *mirror.State, crd types.UID, now stage) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stages == nil {
		d.stages = map[types.UID]stage{}
	}
	maps.DeleteFunc(d.stages, func(uid types.UID, _ stage) bool { return state.ByUID(uid) == nil })
	if now.since = d.stages[crd].since; now != d.stages[crd] {
		now.since = time.Now()
		d.stages[crd] = now
	}
	return now.since
}
