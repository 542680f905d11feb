// Package ledger owns the record of one run's writes: which objects the operator and the
// test have written, who made each, and how the older ones were before. From that it reads
// a snapshot, refuses a write that would cost an older object, and undoes what the reset of
// the run's scope would leave.
package ledger

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// writeTimeout outlasts the slowest admission webhook.
const writeTimeout = 35 * time.Second

var namespaces = schema.GroupResource{Resource: "namespaces"}

// Cluster is what a ledger has of the audit.
type Cluster struct {
	Admin   dynamic.Interface
	Mapper  meta.RESTMapper
	Link    *bridge.Link
	Secrets *state.Secrets
	// Fresh are the namespaces that the audit has created, so that nothing in them is older than it.
	Fresh []string
}

// Ledger is safe for concurrent use.
type Ledger struct {
	cluster Cluster
	scope   bridge.Extent

	mu      sync.Mutex
	entries []*entry // in the order of their first write
	byName  map[state.Ref]*entry
	// revision is the latest that is known, and strayed whether anything outside the scope has been written.
	revision uint64
	strayed  bool
}

type entry struct {
	state.Ref
	version string
	// makers has each object of this name that the operator or the test created.
	makers  map[types.UID]state.Maker
	changed bool
	// routine is set for a Lease or an Event, which is undone and never compared.
	routine bool
	// resourceVersion is the last that is known.
	resourceVersion string
	// edits are those of somebody else's object.
	edits []edit
}

// Write is one that has changed something.
type Write struct {
	apicall.Call
	Object  state.Ref
	Created bool
	// Stored is what a watch is told of it. A deletion has the last revision known before it.
	Stored bridge.Write
}

// New begins a record for a scope that has just begun.
func New(cluster Cluster, scope bridge.Extent) *Ledger {
	return &Ledger{cluster: cluster, scope: scope, byName: map[state.Ref]*entry{}, revision: scope.Revision}
}

// Advance notes a revision that the server has reached, and returns the latest that is known.
func (l *Ledger) Advance(revision uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revision = max(l.revision, revision)
	return l.revision
}

// Strayed reports whether anything has been written outside the scope's namespaces.
func (l *Ledger) Strayed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.strayed
}

// Extent is the whole cluster once the run has left its namespaces.
func (l *Ledger) Extent() bridge.Extent {
	if l.Strayed() {
		return bridge.Extent{}
	}
	return l.scope
}

// Send sends a write and records it. The Write is nil unless it changed something.
// It fails with an [OlderError], and sends nothing, if that would cost an older object.
func (l *Ledger) Send(next http.RoundTripper, r *http.Request, call apicall.Call, by state.Maker) (*http.Response, *Write, error) {
	// A write that was abandoned could land unseen, or after the clean-up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), writeTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	targets, err := l.targets(r, call)
	if err != nil {
		return nil, nil, err
	}
	if rejection, err := l.guard(next, r, call, targets); rejection != nil || err != nil {
		return rejection, nil, err
	}
	l.noteTargets(call, targets)
	before := l.Advance(0)
	response, err := next.RoundTrip(r)
	if err != nil {
		return nil, nil, err
	}
	answer, err := apicall.AnswerIn(response)
	if err != nil {
		return nil, nil, err
	}
	if !answer.Accepted() {
		return response, nil, nil
	}
	w := l.record(call, answer, before, by)
	if w != nil && len(targets) > 0 && !deletes(call) {
		l.noteEdit(ctx, call, &targets[0])
	} else if w != nil && w.Name != "" && w.Object.Resource == (schema.GroupResource{Resource: "secrets"}) {
		_, _ = l.read(ctx, entry{Ref: w.Object, version: call.Resource.Version}) // That notes its data, which no snapshot may come to see.
	}
	return response, w, nil
}

// targets reads the objects that a write is aimed at. It leaves out those that the guard is sure to pass.
func (l *Ledger) targets(r *http.Request, call apicall.Call) ([]unstructured.Unstructured, error) {
	switch objects := l.cluster.Admin.Resource(call.Resource).Namespace(call.Namespace); {
	case call.Verb == "deletecollection":
		query := r.URL.Query()
		list, err := objects.List(r.Context(), metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	case call.Name != "" && (!l.created(call) || deletes(call) && !slices.Contains(l.cluster.Fresh, call.Namespace)):
		o, err := objects.Get(r.Context(), call.Name, metav1.GetOptions{})
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		return []unstructured.Unstructured{*o}, nil
	}
	return nil, nil
}

func (l *Ledger) created(call apicall.Call) bool {
	name := state.Ref{Resource: call.Resource.GroupResource(), Namespace: call.Namespace, Name: call.Name}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName[name] != nil && len(l.byName[name].makers) > 0
}

func (l *Ledger) noteTargets(call apicall.Call, targets []unstructured.Unstructured) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range targets {
		l.cluster.Secrets.Note(state.Object{Unstructured: &o, Resource: call.Resource})
		e := l.entry(call, o.GetNamespace(), o.GetName())
		if e.resourceVersion == "" && len(e.makers) == 0 {
			e.resourceVersion, e.GenerateName = o.GetResourceVersion(), o.GetGenerateName()
		}
		e.changed = e.changed || call.Verb == "deletecollection"
	}
}

// entry needs the lock.
func (l *Ledger) entry(call apicall.Call, namespace, name string) *entry {
	ref := state.Ref{Resource: call.Resource.GroupResource(), Namespace: namespace, Name: name}
	if l.byName[ref] == nil {
		l.byName[ref] = &entry{Ref: ref, version: call.Resource.Version, routine: call.IsRoutine(), makers: map[types.UID]state.Maker{}}
		l.entries = append(l.entries, l.byName[ref])
	}
	return l.byName[ref]
}

func (l *Ledger) record(call apicall.Call, answer apicall.Answer, before uint64, by state.Maker) *Write {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := answer.Object
	w := &Write{Call: call, Created: answer.Code == http.StatusCreated && call.Subresource == "" && o.UID != ""}
	if w.Created {
		w.Name = o.Name
	}
	w.Object = state.Ref{Resource: call.Resource.GroupResource(), Namespace: call.Namespace, Name: w.Name}
	l.strayed = l.strayed || !l.inScope(w.Object) && !call.IsRoutine()
	if w.Name == "" {
		return w
	}
	e := l.entry(call, call.Namespace, w.Name)
	if w.Created {
		e.makers[o.UID], e.GenerateName = by, o.GenerateName
	}
	revision := bridge.RevisionOf(o.ResourceVersion)
	gone := o.UID == "" || call.Verb == "delete" && o.DeletionTimestamp == nil
	// The write that takes the last finalizer is answered with the object as it was.
	released := call.Verb != "delete" && o.DeletionTimestamp != nil && len(o.Finalizers) == 0 && ptr.Deref(o.DeletionGracePeriodSeconds, 0) == 0
	if !w.Created && !gone && !released && (revision <= before || o.ResourceVersion == e.resourceVersion) {
		return nil
	}
	w.Stored = bridge.Write{
		Revision: revision, Type: watch.Modified, Group: call.Resource.Group, Resource: call.Resource.Resource, Namespace: call.Namespace, Name: w.Name, Labels: o.Labels,
	}
	if gone || released {
		w.Stored.Revision, w.Stored.Type = max(revision, before), watch.Deleted
	}
	w.Object, e.changed, e.resourceVersion, l.revision = e.Ref, true, o.ResourceVersion, max(l.revision, revision)
	return w
}

func (l *Ledger) inScope(ref state.Ref) bool {
	return l.scope.Owns(homeOf(ref))
}

// homeOf is an object's namespace, or a namespace's own name.
func homeOf(ref state.Ref) string {
	if ref.Resource == namespaces {
		return ref.Name
	}
	return ref.Namespace
}

// WroteNamespace reports whether a write has changed a namespace, and so may have deleted it.
func (l *Ledger) WroteNamespace() bool {
	return slices.ContainsFunc(l.written(), func(e entry) bool { return e.Resource == namespaces })
}

// written returns copies of the entries that a write has changed.
func (l *Ledger) written() (entries []entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.changed {
			entries = append(entries, *e)
		}
	}
	return entries
}

func (l *Ledger) compared() []entry {
	return slices.DeleteFunc(l.written(), func(e entry) bool { return e.routine })
}

func (l *Ledger) objects(e entry) dynamic.ResourceInterface {
	return l.cluster.Admin.Resource(e.Resource.WithVersion(e.version)).Namespace(e.Namespace)
}

// read returns an object with no content if there is none of that name.
func (l *Ledger) read(ctx context.Context, e entry) (state.Object, error) {
	content, err := l.objects(e).Get(ctx, e.Name, metav1.GetOptions{})
	if err != nil {
		return state.Object{}, ignoreNotFound(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o := state.Object{Unstructured: content, Resource: e.Resource.WithVersion(e.version), Maker: e.makers[content.GetUID()]}
	l.cluster.Secrets.Note(o)
	return o, nil
}

// Snapshot reads each object that has been written.
func (l *Ledger) Snapshot(ctx context.Context) (state.Snapshot, error) {
	return l.readAll(ctx, l.compared())
}

// MadeBy reads the objects that one maker has created, and that still exist.
func (l *Ledger) MadeBy(ctx context.Context, maker state.Maker) ([]state.Object, error) {
	entries := l.compared()
	l.mu.Lock()
	entries = slices.DeleteFunc(entries, func(e entry) bool { return !slices.Contains(slices.Collect(maps.Values(e.makers)), maker) })
	l.mu.Unlock()
	s, err := l.readAll(ctx, entries)
	return slices.DeleteFunc(s.Objects, func(o state.Object) bool { return o.Maker != maker }), err
}

func (l *Ledger) readAll(ctx context.Context, entries []entry) (s state.Snapshot, err error) {
	objects, errs := make([]state.Object, len(entries)), make([]error, len(entries))
	var reading sync.WaitGroup
	for n, e := range entries {
		s.Seen = append(s.Seen, e.Ref)
		reading.Go(func() { objects[n], errs[n] = l.read(ctx, e) })
	}
	reading.Wait()
	s.Objects = slices.DeleteFunc(objects, func(o state.Object) bool { return o.Unstructured == nil })
	return s, errors.Join(errs...)
}

// Made reports whether the operator or the test created the object of that UID.
func (l *Ledger) Made(uid types.UID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.entries, func(e *entry) bool { return e.makers[uid] != state.Others })
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
