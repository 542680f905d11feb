package collector

import (
	"encoding/json"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Upstream decides from a read, and then writes without a condition: always
// when it patches owner references, and after one conflict when it deletes. A
// dependent could so lose its last owner, or go though it had gained one.

// maxConflicts is how often a write follows an object that others keep changing.
const maxConflicts = 10

// errChanged is no conflict to upstream, so it starts again from a new read.
var errChanged = errors.New("it has changed since it was read")

func (r resourceClient) deleteAsRead(name string, options metav1.DeleteOptions) error {
	uid, version := options.Preconditions.UID, options.Preconditions.ResourceVersion
	read := r.c.readings.spend(*uid)
	if spared, err := r.spare(name, *uid, read); spared || err != nil {
		return err
	}
	if version == nil { // Some aggregated servers have no versions.
		return r.ResourceInterface.Delete(r.lifetime, name, options)
	}
	if read == nil || read.ResourceVersion != *version && !read.disputed {
		read = &reading{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: *version}, disputed: true}
	}
	return r.writeAsRead(read, func(version string) error {
		options.Preconditions = &metav1.Preconditions{UID: uid, ResourceVersion: &version}
		return r.ResourceInterface.Delete(r.lifetime, name, options)
	})
}

// patchAsRead applies upstream's strategic patch of owner references to the
// state that it read, and sends the result as a merge patch, which any kind takes.
func (r resourceClient) patchAsRead(name string, patch []byte, options metav1.PatchOptions) (patched *metav1.PartialObjectMetadata, err error) {
	var sent metav1.PartialObjectMetadata
	if err := json.Unmarshal(patch, &sent); err != nil {
		return nil, err
	}
	// Orphaning rests on no read of the dependent, and is right whatever else has changed.
	if references := sent.OwnerReferences; len(references) == 1 && references[0].Name == "" && r.c.isOrphaning(references[0].UID) {
		return r.ResourceInterface.Patch(r.lifetime, name, types.StrategicMergePatchType, patch, options)
	}
	read := r.c.readings.spend(sent.UID)
	if read == nil {
		return nil, r.unread(name, sent.UID)
	}
	references, err := read.referencesAfter(patch)
	if err != nil {
		return nil, err
	}
	err = r.writeAsRead(read, func(version string) error {
		merge, err := json.Marshal(metav1.PartialObjectMetadata{
			ObjectMeta: metav1.ObjectMeta{UID: read.UID, ResourceVersion: version, OwnerReferences: references},
		})
		if err == nil {
			patched, err = r.ResourceInterface.Patch(r.lifetime, name, types.MergePatchType, merge, options)
		}
		return err
	})
	return patched, err
}

// unread refuses a patch that rests on no reading. If its owner has stopped
// orphaning, upstream repeats that until it hears that the dependent has gone.
func (r resourceClient) unread(name string, uid types.UID) (err error) {
	err = errChanged
	r.c.Mirror.Read(func(state *mirror.State) {
		if _, gone := state.DeletedAt(uid); gone {
			err = apierrors.NewNotFound(r.resource.GroupResource(), name)
		}
	})
	return err
}

func (r *reading) referencesAfter(patch []byte) ([]metav1.OwnerReference, error) {
	before, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: r.ObjectMeta})
	if err != nil {
		return nil, err
	}
	var result metav1.PartialObjectMetadata
	after, err := strategicpatch.StrategicMergePatch(before, patch, result)
	if err == nil {
		err = json.Unmarshal(after, &result)
	}
	// The patch that breaks a cycle comes from the graph, which may still have references that have gone.
	references := slices.DeleteFunc(result.OwnerReferences, func(reference metav1.OwnerReference) bool {
		return !slices.ContainsFunc(r.OwnerReferences, func(read metav1.OwnerReference) bool { return read.UID == reference.UID })
	})
	if err == nil && len(references) == 0 { // Orphaning apart, upstream patches only what keeps an owner.
		err = errChanged
	}
	return references, err
}

// writeAsRead writes at the version that was read, or at a later one that
// differs in nothing that upstream looked at.
func (r resourceClient) writeAsRead(read *reading, write func(resourceVersion string) error) error {
	// Upstream leaves a terminating object alone, if its graph knows. Deleting it
	// again could change its policy, and take the dependents that it would keep.
	if read.DeletionTimestamp != nil && !read.disputed {
		return errChanged
	}
	version := read.ResourceVersion
	for range maxConflicts {
		if err := write(version); !apierrors.IsConflict(err) {
			return err
		}
		live, err := r.ResourceInterface.Get(r.lifetime, read.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !read.agreesWith(&live.ObjectMeta) {
			break
		}
		version = live.ResourceVersion
	}
	return errChanged
}

func (c *Collector) isOrphaning(uid types.UID) (orphaning bool) {
	c.Mirror.Read(func(state *mirror.State) {
		owner := state.ByUID(uid)
		orphaning = owner != nil && owner.WaitsOn(metav1.FinalizerOrphanDependents)
	})
	return orphaning
}
