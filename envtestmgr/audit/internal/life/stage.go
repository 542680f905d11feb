// Package life owns the runs of an operator. A [Stage] is the cluster and the subject. A [Run] is
// one life on it: it starts, kills and restarts the operator, takes the steps, waits for rest, and
// then leaves the cluster as it was. It knows nothing of checks or findings.
package life

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// Operator is how to make one.
type Operator struct {
	Options manager.Options
	Setup   func(manager.Manager) error
}

// Stage is what all runs of one audit share.
type Stage struct {
	// Objects are the subject's, without its namespaces. The last is under audit, and is of Resource.
	Objects  []*unstructured.Unstructured
	Resource schema.GroupResource
	// Namespaces are those of the runs' scopes. Spare is one of them that does not exist.
	Namespaces []string
	Spare      string

	Link    *bridge.Link
	Mapper  meta.RESTMapper
	Secrets *state.Secrets

	gc       *envtestgc.Sidecar
	config   *rest.Config
	operator Operator
	admin    dynamic.Interface
	core     corev1client.CoreV1Interface
	// needed are the namespaces that must exist before a run, and made those that the stage has created.
	needed        []*corev1.Namespace
	made          map[string]types.UID
	hasNamespaces bool // until a run deletes one
}

// NewStage checks the subject, and creates nothing.
func NewStage(ctx context.Context, gc *envtestgc.Sidecar, config *rest.Config, operator Operator, objects []client.Object) (s *Stage, err error) {
	if err := checkOptions(operator.Options); err != nil {
		return nil, err
	}
	if operator.Options.Scheme == nil {
		operator.Options.Scheme = scheme.Scheme
	}
	s = &Stage{gc: gc, config: rest.CopyConfig(config), operator: operator, Secrets: &state.Secrets{}, Spare: "audit-" + rand.String(5), made: map[string]types.UID{}}
	s.config.QPS, s.config.RateLimiter = -1, nil
	if s.Link, err = gc.Bridge(); err != nil {
		return nil, err
	}
	admin := s.Admin()
	httpClient, err := rest.HTTPClientFor(admin)
	if err != nil {
		return nil, err
	}
	if s.Mapper, err = apiutil.NewDynamicRESTMapper(admin, httpClient); err != nil {
		return nil, err
	}
	if s.admin, err = dynamic.NewForConfigAndClient(admin, httpClient); err != nil {
		return nil, err
	}
	if s.core, err = corev1client.NewForConfigAndClient(admin, httpClient); err != nil {
		return nil, err
	}
	s.Namespaces = []string{s.Spare}
	for n, o := range objects {
		if err := s.add(o, n == len(objects)-1); err != nil {
			return nil, fmt.Errorf("in Objects[%d]: %w", n, err)
		}
	}
	// The sidecar keeps no history until it is first asked, and the ledger tells an object's age from that.
	if _, err := s.Link.WritesSince(ctx, bridge.Never); err != nil {
		return nil, err
	}
	// The Pods of a StatefulSet that the test has only just made would count as the first run's.
	scope, err := s.beginScope(ctx)
	if err == nil {
		err = s.Link.SettleSidecar(ctx, scope)
	}
	if err != nil && !errors.Is(err, bridge.ErrObstructed) {
		return nil, err
	}
	return s, s.noteSecrets(ctx)
}

// noteSecrets takes in the older ones, which no run need write for the operator to copy them.
func (s *Stage) noteSecrets(ctx context.Context) error {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	list, err := s.admin.Resource(secrets).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, secret := range list.Items {
		s.Secrets.Note(state.Object{Unstructured: &secret, Resource: secrets})
	}
	return nil
}

// Admin has the credentials for the audit's own requests.
func (s *Stage) Admin() *rest.Config {
	admin := rest.CopyConfig(s.Link.Control.Admin)
	admin.QPS, admin.RateLimiter, admin.UserAgent, admin.WarningHandler = -1, nil, fieldManager, rest.NoWarnings{}
	return admin
}

func (s *Stage) add(object client.Object, audited bool) error {
	if object == nil {
		return errors.New("it is nil")
	}
	kind, err := apiutil.GVKForObject(object, s.operator.Options.Scheme)
	if err != nil {
		return fmt.Errorf("%w: add its type to Options.Scheme", err)
	}
	mapping, err := s.Mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return fmt.Errorf("%w: install its CRD, as with CRDDirectoryPaths", err)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		return err
	}
	o := &unstructured.Unstructured{Object: content}
	o.SetGroupVersionKind(kind)
	o.SetResourceVersion("") // The test may have used it before.
	o.SetUID("")
	o.SetManagedFields(nil)
	isNamespace := mapping.Resource.GroupResource() == corev1.Resource("namespaces")
	switch namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace; {
	case o.GetName() == "":
		return fmt.Errorf("the %s has no name: give it one, since each run must have the same", kind.Kind)
	case namespaced && o.GetNamespace() == "":
		return fmt.Errorf("the %s %q has no namespace: give it one, which need not exist", kind.Kind, o.GetName())
	case namespaced:
		s.need(metav1.ObjectMeta{Name: o.GetNamespace()})
	case isNamespace && !audited:
		s.need(metav1.ObjectMeta{Name: o.GetName(), Labels: o.GetLabels(), Annotations: o.GetAnnotations()})
		return nil
	case isNamespace:
		s.Namespaces = append(s.Namespaces, o.GetName())
	default:
		o.SetNamespace("")
	}
	s.Objects, s.Resource = append(s.Objects, o), mapping.Resource.GroupResource()
	return nil
}

func (s *Stage) need(namespace metav1.ObjectMeta) {
	if !slices.Contains(s.Namespaces, namespace.Name) {
		s.Namespaces, s.needed = append(s.Namespaces, namespace.Name), append(s.needed, &corev1.Namespace{ObjectMeta: namespace})
	}
}

// Audited returns a copy of the object under audit.
func (s *Stage) Audited() *unstructured.Unstructured { return s.Objects[len(s.Objects)-1].DeepCopy() }

// Made reports whether the stage has created the namespace, so that a run may delete it.
func (s *Stage) Made(namespace string) bool { return s.made[namespace] != "" }

func (s *Stage) createNamespaces(ctx context.Context) error {
	if s.hasNamespaces {
		return nil
	}
	ctx, cancel := lasting(ctx)
	defer cancel()
	err := s.admitted(ctx, func() error {
		for _, namespace := range s.needed {
			if err := s.createNamespace(ctx, namespace); err != nil {
				return fmt.Errorf("cannot create the namespace %q: %w", namespace.Name, err)
			}
		}
		return nil
	})
	s.hasNamespaces = err == nil
	return err
}

// createNamespace looks first, since a webhook is asked even about one that exists.
func (s *Stage) createNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	if _, err := s.core.Namespaces().Get(ctx, namespace.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	created, err := s.core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if err == nil {
		s.made[created.Name] = created.UID
	}
	return client.IgnoreAlreadyExists(err)
}

// Close deletes the namespaces that the stage has created, even if ctx has ended.
func (s *Stage) Close(ctx context.Context) error {
	if len(s.made) == 0 {
		return nil
	}
	ctx, cancel := lasting(ctx)
	defer cancel()
	scope, err := s.beginScope(ctx)
	return errors.Join(err, s.admitted(ctx, func() (failure error) {
		for name, uid := range s.made {
			if err := s.removeNamespace(ctx, name, uid); !apierrors.IsNotFound(err) {
				failure = errors.Join(failure, err)
			}
		}
		return errors.Join(failure, s.Link.SettleSidecar(ctx, scope)) // The webhooks may be asked about their contents too.
	}))
}

// removeNamespace also takes the finalizers that a webhook gave it, since the operator has gone.
func (s *Stage) removeNamespace(ctx context.Context, name string, uid types.UID) error {
	namespace, err := s.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil || namespace.UID != uid {
		return err
	}
	if namespace.DeletionTimestamp == nil {
		err = s.core.Namespaces().Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	}
	if err == nil && len(namespace.Finalizers) > 0 {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, uid)
		_, err = s.core.Namespaces().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// admitted makes writes between runs. The operator's webhooks may have to admit them,
// so after a failure they are made again at the end of an empty run, while those still answer.
func (s *Stage) admitted(ctx context.Context, write func() error) error {
	err := write()
	if err == nil || s.operator.Options.WebhookServer == nil {
		return err
	}
	failure := s.live(ctx, Conditions{MaxWrites: math.MaxInt}, func(ctx context.Context, r *Run) error {
		r.afterReset = func() { err = write() }
		return r.Start(ctx)
	})
	return cmp.Or(failure, err)
}

// lasting outlives ctx, for what must be done even when the audit is interrupted.
func lasting(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), bridge.DefaultTimeout)
}
