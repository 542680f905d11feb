package collector

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// spare takes the owners from a dependent that upstream is about to delete, if
// [Config.Spares] picks it. Upstream has found that none of them is staying.
func (r resourceClient) spare(name string, uid types.UID, read *reading) (spared bool, err error) {
	if r.c.Spares == nil {
		return false, nil
	}
	if read == nil || read.disputed { // Upstream may have seen other owners.
		live, err := r.ResourceInterface.Get(r.lifetime, name, metav1.GetOptions{})
		if err != nil || live.UID != uid || !r.c.Spares(uid, live.OwnerReferences) {
			return false, err
		}
		return true, errChanged
	}
	if !r.c.Spares(uid, read.OwnerReferences) {
		return false, nil
	}
	return true, r.writeAsRead(read, func(version string) error {
		var patch struct {
			Metadata struct {
				UID             types.UID               `json:"uid"`
				ResourceVersion string                  `json:"resourceVersion,omitempty"`
				OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
			} `json:"metadata"`
		}
		patch.Metadata.UID, patch.Metadata.ResourceVersion = uid, version
		body, err := json.Marshal(patch)
		if err == nil {
			_, err = r.ResourceInterface.Patch(r.lifetime, name, types.MergePatchType, body, metav1.PatchOptions{})
		}
		return err
	})
}
