package audit_test

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// operator is a small one of Sites.
type operator struct {
	owns  []client.Object
	watch func(*builder.Builder)
	// live reconciles a Site that is not being deleted, and always any, even one that has gone.
	live, always func(*turn) error
	// finalize, if set, is run under a finalizer.
	finalize func(*turn) error

	// needs are created before the Site, edit is a patch that a step applies to it, and role is a path.
	needs      []client.Object
	edit, role string
}

// turn is one reconcile.
type turn struct {
	context.Context
	client.Client
	server client.Reader
	site   *Site // with no UID if it has gone
	result reconcile.Result
	// memory lasts until the operator is restarted.
	memory map[string]string
}

const finalizer = "example.com/clean-up"

var configMaps = []client.Object{&corev1.ConfigMap{}}

func (o operator) setUp(mgr manager.Manager) error {
	b, memory := builder.ControllerManagedBy(mgr).For(&Site{}), map[string]string{}
	for _, kind := range o.owns {
		b.Owns(kind)
	}
	if o.watch != nil {
		o.watch(b)
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		t := &turn{Context: ctx, Client: mgr.GetClient(), server: mgr.GetAPIReader(), memory: memory}
		t.site = &Site{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
		err := client.IgnoreNotFound(t.Get(ctx, request.NamespacedName, t.site))
		if err == nil {
			err = o.reconcile(t)
		}
		return t.result, err
	}))
}

func (o operator) reconcile(t *turn) error {
	switch {
	case o.always != nil:
		return o.always(t)
	case t.isLive():
		if o.finalize != nil && controllerutil.AddFinalizer(t.site, finalizer) {
			if err := t.Update(t, t.site); err != nil {
				return err
			}
		}
		return o.live(t)
	case controllerutil.RemoveFinalizer(t.site, finalizer):
		if err := o.finalize(t); err != nil {
			return err
		}
		return client.IgnoreNotFound(t.Update(t, t.site))
	}
	return nil
}

func (t *turn) isLive() bool { return t.site.UID != "" && t.site.DeletionTimestamp == nil }

// named is the metadata of a child with the Site's name, and generated that of one whose name begins with it.
func (t *turn) named() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: t.site.Namespace, Name: t.site.Name, Labels: t.labels(),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(t.site, siteVersion.WithKind("Site"))},
	}
}

func (t *turn) generated() metav1.ObjectMeta {
	meta := t.named()
	meta.Name, meta.GenerateName = "", meta.Name+"-"
	return meta
}

func (t *turn) labels() client.MatchingLabels { return client.MatchingLabels{"site": t.site.Name} }

func (t *turn) key() client.ObjectKey { return client.ObjectKeyFromObject(t.site) }

func (t *turn) children(from client.Reader, list client.ObjectList) error {
	return from.List(t, list, client.InNamespace(t.site.Namespace), t.labels())
}

// ensure creates a child or edits it, and reports whether it has edited it.
func (t *turn) ensure(child client.Object, edit func()) (bool, error) {
	result, err := controllerutil.CreateOrUpdate(t, t.Client, child, func() error {
		edit()
		return nil
	})
	return result == controllerutil.OperationResultUpdated, client.IgnoreAlreadyExists(err)
}

func (t *turn) have(child client.Object) error {
	_, err := t.ensure(child, func() {})
	return err
}

func (t *turn) haveContent() error { return t.have(&corev1.ConfigMap{ObjectMeta: t.named()}) }

func (t *turn) setStatus(status SiteStatus) error {
	if t.site.Status == status {
		return nil
	}
	patch := client.MergeFrom(t.site.DeepCopyObject().(*Site))
	t.site.Status = status
	return client.IgnoreNotFound(t.Status().Patch(t, t.site, patch))
}

func (t *turn) podTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: t.labels()}, Spec: podSpec()}
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}}
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
