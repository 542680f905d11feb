package diagnose

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsRefusal reports whether the server has said no, and not "later".
func IsRefusal(err error) bool {
	_, later := apierrors.SuggestsClientDelay(err)
	return apierrors.ReasonForError(err) != metav1.StatusReasonUnknown && !later
}

// Unlistable words the failure of a list for a cache.
func Unlistable(cache string, err error) error {
	if IsRefusal(err) {
		return Obstructed("%s cannot be filled: %w", cache, err)
	}
	return fmt.Errorf("envtest-gc: cannot check %s: %w", cache, err)
}
