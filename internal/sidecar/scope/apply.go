package scope

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

const (
	concurrentWrites = 20
	// maxAttempts is how often a reset acts on one object. A Pod with finalizers needs three.
	maxAttempts = 10
	// admissionLag is for how long the server may go on calling a webhook that has
	// been deleted. Nothing tells when it has stopped, so a refusal is tried again.
	admissionLag, admissionRetry = 2 * time.Second, 5 * time.Millisecond
)

type action func(context.Context, *mirror.Object) error

// apply acts on members, and blocks those for which that fails or has no effect.
func (r *Reset) apply(ctx context.Context, objects []*mirror.Object, act action) error {
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *mirror.Object) bool {
		r.attempts[o.UID]++
		undone := r.attempts[o.UID] > maxAttempts
		if undone {
			r.block(o.UID, "the server takes each write that would remove it, and something undoes that: is it a mutating webhook?")
		}
		return undone
	})
	err := r.eachAtOnce(ctx, objects, act, func(o *mirror.Object, why string) { r.block(o.UID, why) })
	if slices.ContainsFunc(objects, (*mirror.Object).IsAdmission) {
		r.admissionChanged = time.Now()
	}
	return err
}

// eachAtOnce fails only if ctx ends.
func (r *Reset) eachAtOnce(ctx context.Context, objects []*mirror.Object, act action, refused func(o *mirror.Object, why string)) error {
	var all errgroup.Group
	all.SetLimit(concurrentWrites)
	for _, o := range objects {
		all.Go(func() error {
			for {
				switch err := act(ctx, o); {
				// The gate has judged these: the object has gone or changed, or the next step has another gate.
				case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || errors.Is(err, requests.ErrClosed):
					return nil
				case ctx.Err() != nil:
					return ctx.Err()
				case errors.Is(err, requests.ErrInterrupted) || time.Since(r.admissionChanged) < admissionLag && apierrors.IsForbidden(err):
					activity.Sleep(ctx, admissionRetry)
				default:
					refused(o, object.Text(err.Error()))
					return nil
				}
			}
		})
	}
	return all.Wait()
}
