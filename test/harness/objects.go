package harness

import (
	"encoding/json"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

// The propagation policies. KindDefault sends none.
const (
	Background                             = metav1.DeletePropagationBackground
	Foreground                             = metav1.DeletePropagationForeground
	Orphan                                 = metav1.DeletePropagationOrphan
	KindDefault metav1.DeletionPropagation = ""
)

// Hold is the finalizer of a held object.
const Hold = "example.com/hold"

const noFinalizers = `{"metadata": {"finalizers": null}}`

// State is how far an object's deletion has come.
type State string

// The states.
const (
	Alive       State = "alive"
	Terminating State = "terminating"
	Gone        State = "gone"
)

// Object is an object as it was when last read.
type Object struct {
	*unstructured.Unstructured
	Kind Kind
}

func (o *Object) String() string {
	return o.Kind.Name + " " + o.GetNamespace() + "/" + o.GetName()
}

// Reference returns a blocking owner reference to o.
func (o *Object) Reference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.Kind.APIVersion, Kind: o.Kind.Name, Name: o.GetName(), UID: o.GetUID(), BlockOwnerDeletion: ptr.To(true)}
}

// State says whether o was alive or terminating, or is nil.
func (o *Object) State() State {
	switch {
	case o == nil:
		return Gone
	case o.GetDeletionTimestamp() != nil:
		return Terminating
	default:
		return Alive
	}
}

// Option changes an object before it is created.
type Option func(*unstructured.Unstructured) error

// OwnedBy adds a blocking reference to each owner.
func OwnedBy(owners ...*Object) Option {
	references := make([]metav1.OwnerReference, len(owners))
	for i, owner := range owners {
		references[i] = owner.Reference()
	}
	return Referring(references...)
}

// Referring adds owner references.
func Referring(references ...metav1.OwnerReference) Option {
	return func(o *unstructured.Unstructured) error {
		o.SetOwnerReferences(append(o.GetOwnerReferences(), references...))
		return nil
	}
}

// Held adds the finalizer [Hold].
func Held(o *unstructured.Unstructured) error {
	o.SetFinalizers(append(o.GetFinalizers(), Hold))
	return nil
}

// With merges YAML into the object.
func With(patch string) Option {
	return func(o *unstructured.Unstructured) error {
		changes, err := yaml.YAMLToJSON([]byte(patch))
		if err != nil {
			return err
		}
		original, err := o.MarshalJSON()
		if err != nil {
			return err
		}
		merged, err := jsonpatch.MergePatch(original, changes)
		if err != nil {
			return err
		}
		return o.UnmarshalJSON(merged)
	}
}

func (f *Fixture) client(kind Kind, namespace string) dynamic.ResourceInterface {
	return f.Dynamic.Resource(kind.Resource()).Namespace(namespace)
}

// TryCreate is [Fixture.Create] for any goroutine.
func (f *Fixture) TryCreate(kind Kind, name string, options ...Option) (*Object, error) {
	o := &unstructured.Unstructured{}
	o.SetAPIVersion(kind.APIVersion)
	o.SetKind(kind.Name)
	o.SetName(name)
	if !kind.ClusterScoped {
		o.SetNamespace(f.Namespace.GetName())
	}
	if kind.Body != "" {
		options = append([]Option{With(kind.Body)}, options...)
	}
	for _, option := range options {
		if err := option(o); err != nil {
			return nil, err
		}
	}
	var err error
	if client := f.client(kind, o.GetNamespace()); isCustom(kind) {
		// The server delays a create, but not an apply, by 2 s while the CRD is new.
		o, err = client.Apply(f.Ctx, name, o, metav1.ApplyOptions{FieldManager: "test"})
	} else {
		o, err = client.Create(f.Ctx, o, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	*f.created = append(*f.created, &Object{o, kind})
	return &Object{o, kind}, nil
}

// Create makes an object in the fixture's namespace.
func (f *Fixture) Create(kind Kind, name string, options ...Option) *Object {
	f.Helper()
	o, err := f.TryCreate(kind, name, options...)
	f.Must(err)
	return o
}

// TryDelete is [Fixture.Delete] for any goroutine.
func (f *Fixture) TryDelete(o *Object, policy metav1.DeletionPropagation) error {
	var options metav1.DeleteOptions
	if policy != KindDefault {
		options.PropagationPolicy = &policy
	}
	return f.client(o.Kind, o.GetNamespace()).Delete(f.Ctx, o.GetName(), options)
}

// Delete deletes an object.
func (f *Fixture) Delete(o *Object, policy metav1.DeletionPropagation) {
	f.Helper()
	f.Must(f.TryDelete(o, policy))
}

// Patch merges YAML into an object or, if one is named, its subresource.
func (f *Fixture) Patch(o *Object, patch string, subresource ...string) {
	f.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	f.Must(err)
	_, err = f.client(o.Kind, o.GetNamespace()).Patch(f.Ctx, o.GetName(), types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	f.Must(err)
}

// SetOwners replaces an object's owner references.
func (f *Fixture) SetOwners(o *Object, references ...metav1.OwnerReference) {
	f.Helper()
	list, err := json.Marshal(references)
	f.Must(err)
	f.Patch(o, `{"metadata": {"ownerReferences": `+string(list)+`}}`)
}

// Release removes the finalizer [Hold], which must be the object's first.
func (f *Fixture) Release(o *Object) {
	f.Helper()
	patch := `[{"op": "test", "path": "/metadata/finalizers/0", "value": "` + Hold + `"}, {"op": "remove", "path": "/metadata/finalizers/0"}]`
	_, err := f.client(o.Kind, o.GetNamespace()).Patch(f.Ctx, o.GetName(), types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	f.Must(err)
}

// Get reads o again, and returns nil if it has gone.
func (f *Fixture) Get(o *Object) *Object {
	f.Helper()
	live, err := f.client(o.Kind, o.GetNamespace()).Get(f.Ctx, o.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.GetUID() != o.GetUID() {
		return nil
	}
	f.Must(err)
	return &Object{live, o.Kind}
}

// List returns the objects of a kind in the fixture's namespace.
func (f *Fixture) List(kind Kind) []*Object {
	f.Helper()
	list, err := f.client(kind, f.Namespace.GetName()).List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	objects := make([]*Object, len(list.Items))
	for i := range list.Items {
		objects[i] = &Object{&list.Items[i], kind}
	}
	return objects
}

// ExpectState checks each object with one plain GET.
func (f *Fixture) ExpectState(want State, objects ...*Object) {
	f.Helper()
	for _, o := range objects {
		if got := f.Get(o).State(); got != want {
			f.Fatalf("%s is %s, and should be %s", o, got, want)
		}
	}
}

// AwaitGone polls, for what Settle does not cover or must not be asked.
func (f *Fixture) AwaitGone(objects ...*Object) {
	f.Helper()
	for _, o := range objects {
		nudged := time.Now()
		f.Eventually(func() State {
			if o.Kind == CRD && time.Since(nudged) > crdStalledAfter {
				nudged = time.Now()
				f.nudgeCRD(o)
			}
			return f.Get(o).State()
		}).Should(gomega.Equal(Gone), "%s", o)
	}
}
