package ledger

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// An object that has been deleted cannot be put back: its UID, its dependents and its contents
// have gone. So this file refuses each write that would cost one which is older than the run.

// OlderError is the refusal of such a write.
type OlderError struct {
	call apicall.Call
	harm string
}

func (e OlderError) Error() string {
	return fmt.Sprintf("%q was refused, since it would %s, which the run is not known to have made: "+
		"put that object into Subject.Objects instead of creating it beforehand, so that each run makes its own", e.call, e.harm)
}

// guard returns nothing if the write may be sent. A response is the server's rejection of its dry run.
func (l *Ledger) guard(next http.RoundTripper, r *http.Request, call apicall.Call, targets []unstructured.Unstructured) (*http.Response, error) {
	if !deletes(call) && call.Verb == "create" {
		return nil, nil
	}
	for _, target := range targets {
		o := state.Object{Unstructured: &target, Resource: call.Resource}
		switch older, err := l.mayBeOlder(r.Context(), o); {
		case err != nil:
			return nil, err
		case older && deletes(call):
			return nil, OlderError{call, "delete " + o.String()}
		case older:
			return l.guardEdit(next, r, call, o)
		}
	}
	if !deletes(call) {
		return nil, nil
	}
	return nil, l.guardAdopted(r.Context(), call, targets)
}

func deletes(call apicall.Call) bool {
	return call.Verb == "delete" || call.Verb == "deletecollection" || call.Subresource == "eviction"
}

// guardEdit asks the server for the outcome, since only that knows what a patch and the webhooks will do.
func (l *Ledger) guardEdit(next http.RoundTripper, r *http.Request, call apicall.Call, o state.Object) (*http.Response, error) {
	response, err := dryRun(next, r)
	if err != nil {
		return nil, err
	}
	answer, err := apicall.AnswerIn(response)
	if err != nil {
		return nil, err
	}
	if !answer.Accepted() {
		return response, nil
	}
	after := answer.Object
	// An object that is being deleted cannot be given a finalizer back.
	if after.DeletionTimestamp != nil && (!sets.New(after.Finalizers...).HasAll(o.GetFinalizers()...) || call.Subresource == "finalize") {
		return nil, OlderError{call, "further the deletion of " + o.String()}
	}
	for _, reference := range after.OwnerReferences {
		if hasOwner(o, reference) {
			continue
		}
		owner, err := l.livingOwner(r.Context(), o, reference)
		lasts := false
		if owner.Unstructured != nil {
			lasts, err = l.outlastsRun(r.Context(), owner)
		}
		if err != nil {
			return nil, err
		}
		if !lasts {
			return nil, OlderError{call, fmt.Sprintf("let the owner %s %s take along %s", reference.Kind, reference.Name, o)}
		}
	}
	return nil, nil
}

// dryRun leaves the request to be sent again.
func dryRun(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	dry := r.Clone(r.Context())
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		_ = r.Body.Close()
		if err != nil {
			return nil, err
		}
		r.Body, dry.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
	}
	query := dry.URL.Query()
	query.Set("dryRun", metav1.DryRunAll)
	dry.URL.RawQuery = query.Encode()
	return next.RoundTrip(dry)
}

// mayBeOlder is false only on proof. A late resourceVersion is none, since anyone's edit gives one.
func (l *Ledger) mayBeOlder(ctx context.Context, o state.Object) (bool, error) {
	ref, revision := o.Ref(), bridge.RevisionOf(o.GetResourceVersion())
	if slices.Contains(l.cluster.Fresh, homeOf(ref)) || l.Made(o.GetUID()) {
		return false, nil
	}
	if revision <= l.scope.Revision {
		return true, nil
	}
	history, err := l.cluster.Link.WritesSince(ctx, l.scope.Revision)
	return !slices.ContainsFunc(history.Writes, func(w bridge.Write) bool {
		return w.Type == watch.Added && w.Revision <= revision && w.GroupResource() == ref.Resource && w.Namespace == ref.Namespace && w.Name == ref.Name
	}), err
}

// outlastsRun is for an owner, of which a doubt must count the other way. The server knows what it had when the run began.
func (l *Ledger) outlastsRun(ctx context.Context, o state.Object) (bool, error) {
	if slices.Contains(l.cluster.Fresh, homeOf(o.Ref())) {
		return false, nil
	}
	then, err := l.cluster.Admin.Resource(o.Resource).Namespace(o.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", o.GetName()).String(),
		ResourceVersion: strconv.FormatUint(l.scope.Revision, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	return err == nil && len(then.Items) > 0 && then.Items[0].GetUID() == o.GetUID(), err
}

func hasOwner(o state.Object, reference metav1.OwnerReference) bool {
	return slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool {
		return r.UID == reference.UID && r.Kind == reference.Kind && r.Name == reference.Name
	})
}

// livingOwner returns an object with no content if the collector would not find that owner, or soon will not.
func (l *Ledger) livingOwner(ctx context.Context, dependent state.Object, reference metav1.OwnerReference) (state.Object, error) {
	mapping, err := l.cluster.Mapper.RESTMapping(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind())
	if meta.IsNoMatchError(err) {
		return state.Object{}, nil
	} else if err != nil {
		return state.Object{}, err
	}
	ref := state.Ref{Resource: mapping.Resource.GroupResource(), Name: reference.Name}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		ref.Namespace = dependent.GetNamespace()
	}
	owner, err := l.read(ctx, entry{Ref: ref, version: mapping.Resource.Version})
	if owner.Unstructured == nil || owner.GetUID() != reference.UID || owner.GetDeletionTimestamp() != nil {
		return state.Object{}, err
	}
	return owner, nil
}
