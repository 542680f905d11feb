package audit_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

// Each of these kinds of fault has been reported against public operators.
var planted = []struct {
	name     string
	operator func(repaired bool) operator
	ids      []string
	// alone is for one that writes outside its namespace.
	alone bool
}{
	{name: "NotesTooLateThatAClaimMustGrow", operator: growsItsClaim, ids: []string{"crash/persistentvolumeclaim/data-blog-0/storage"}},
	{name: "SetsTheRestartFlagAfterTheUpdate", operator: restartsItsPods, ids: []string{"crash/deployment/blog/restarted-for"}},
	{name: "RecordsAGeneratedNameAfterwards", operator: recordsAName, ids: []string{"crash/configmap/extra", "stale/configmap/extra"}},
	{name: "CountsPodsInTheCache", operator: countsPods, ids: []string{"stale/pod/extra"}},
	{name: "FailsForAPodThatIsNotCachedYet", operator: looksForItsPod, ids: []string{"stale/site/blog/phase"}},
	{name: "KeepsAnErrorOfAlreadyExists", operator: meetsItsOwnChild, ids: []string{"crash/site/blog/error"}},
	{name: "DoesNotWatchItsService", operator: makesAService, ids: []string{"repair/service"}},
	{name: "LeavesAClusterRole", operator: makesAClusterRole, ids: []string{"delete/leak/clusterrole"}, alone: true},
	{name: "OutrunsAForegroundDeletion", operator: replacesItsChild, ids: []string{"delete/endless/foreground"}},
	{name: "AdoptsOrphans", operator: adopts, ids: []string{"delete/orphan/configmap"}},
	{name: "DeletesOrphans", operator: deletesItsChild, ids: []string{"delete/orphan/configmap"}},
	{name: "NeedsASecretToFinalize", operator: logsInToFinalize, ids: []string{"delete/endless/namespace"}},
	{name: "AddsItsFinalizerWhileTerminating", operator: addsItsFinalizer, ids: []string{"delete/error/held"}},
	{name: "ExpectsByName", operator: expectsItsChild, ids: []string{"delete/namesake/configmap/blog/missing"}},
	{name: "MayNotUpdateFinalizers", operator: hasRole("no-finalizers.yaml"), ids: []string{"role/sites.example.com/finalizers"}},
	{name: "MayNotRecordEvents", operator: hasRole("core-events.yaml"), ids: []string{"role/events.events.k8s.io"}},
	{name: "SortsAtRandom", operator: ordersItsEnv, ids: []string{"rest/deployments/blog"}},
}

func TestAPlantedFaultIsFoundAndItsTwinIsNot(t *testing.T) {
	for _, fault := range planted {
		t.Run(fault.name, func(t *testing.T) {
			if !fault.alone {
				t.Parallel()
			}
			t.Run("faulty", func(t *testing.T) {
				for _, id := range fault.ids {
					NewWithT(t).Expect(mustRun(t, newSubject(t, fault.operator(false)), id)).To(ConsistOf(withID(id)))
				}
				if *wholeAudits > 0 {
					NewWithT(t).Expect(mustRun(t, newSubject(t, fault.operator(false)))).To(ContainElement(withID(fault.ids[0])))
				}
			})
			for range *wholeAudits {
				t.Run("twin", func(t *testing.T) { NewWithT(t).Expect(mustRun(t, newSubject(t, fault.operator(true)))).To(BeEmpty()) })
			}
		})
	}
}

func growsItsClaim(repaired bool) operator {
	return operator{owns: []client.Object{&appsv1.StatefulSet{}}, edit: `{"spec":{"size":5}}`, live: func(t *turn) error {
		size := resource.NewQuantity(t.site.Spec.Size<<30, resource.BinarySI)
		grow := func() error {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: t.site.Namespace, Name: "data-" + t.site.Name + "-0"}}
			return t.Patch(t, claim, mergePatch(fmt.Sprintf(`{"spec":{"resources":{"requests":{"storage":%q}}}}`, size)))
		}
		if t.site.Status.Phase == "Growing" {
			if err := grow(); err != nil {
				return err
			}
			return t.setStatus(SiteStatus{})
		}
		set := &appsv1.StatefulSet{ObjectMeta: t.named(), Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: t.labels()}, Template: t.podTemplate(),
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *size}},
			}}},
		}}
		if err := t.have(set); err != nil || set.DeletionTimestamp != nil || set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().Equal(*size) {
			return err
		}
		if repaired {
			if err := grow(); err != nil {
				return err
			}
		}
		err := t.Delete(t, set, client.PropagationPolicy(metav1.DeletePropagationOrphan), client.Preconditions{UID: &set.UID})
		if err != nil || repaired {
			return ignoreGone(err)
		}
		return t.setStatus(SiteStatus{Phase: "Growing"})
	}}
}

func (t *turn) deployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: t.named(), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32), Selector: &metav1.LabelSelector{MatchLabels: t.labels()}, Template: t.podTemplate(),
	}}
}

func restartsItsPods(repaired bool) operator {
	return operator{owns: []client.Object{&corev1.ConfigMap{}, &appsv1.Deployment{}}, edit: `{"spec":{"colour":"red"}}`, live: func(t *turn) error {
		content, deployment := &corev1.ConfigMap{ObjectMeta: t.named()}, t.deployment()
		edited, err := t.ensure(content, func() { content.Data = map[string]string{"colour": t.site.Spec.Colour} })
		if err != nil {
			return err
		}
		_, err = t.ensure(deployment, func() {
			if edited || repaired {
				deployment.Spec.Template.Annotations = map[string]string{"restarted-for": t.site.Spec.Colour}
			}
		})
		return err
	}}
}

func recordsAName(repaired bool) operator {
	return operator{owns: configMaps, live: func(t *turn) error {
		name := t.site.Status.Child
		if repaired {
			var children corev1.ConfigMapList
			if err := t.children(t.server, &children); err != nil {
				return err
			}
			if name = ""; len(children.Items) > 0 {
				name = children.Items[0].Name
			}
		}
		if name == "" {
			child := &corev1.ConfigMap{ObjectMeta: t.generated()}
			if err := t.Create(t, child); err != nil {
				return err
			}
			name = child.Name
		}
		return t.setStatus(SiteStatus{Child: name})
	}}
}

func countsPods(repaired bool) operator {
	return operator{owns: []client.Object{&corev1.Pod{}}, live: func(t *turn) error {
		var from client.Reader = t.Client
		if repaired {
			from = t.server
		}
		var pods corev1.PodList
		err := t.children(from, &pods)
		for n := int64(len(pods.Items)); n < t.site.Spec.Size && err == nil; n++ {
			err = t.Create(t, &corev1.Pod{ObjectMeta: t.generated(), Spec: podSpec()})
		}
		return err
	}}
}

func looksForItsPod(repaired bool) operator {
	return operator{owns: []client.Object{&corev1.Pod{}}, live: func(t *turn) error {
		pod := &corev1.Pod{ObjectMeta: t.named(), Spec: podSpec()}
		if t.site.Status.Phase == "" || repaired {
			if err := t.have(pod); err != nil {
				return err
			}
			return t.setStatus(SiteStatus{Phase: "Running"})
		}
		if err := t.Get(t, t.key(), pod); !apierrors.IsNotFound(err) {
			return err
		}
		return t.setStatus(SiteStatus{Phase: "Failed"})
	}}
}

func meetsItsOwnChild(repaired bool) operator {
	return operator{owns: configMaps, live: func(t *turn) error {
		if t.site.Status.Phase != "" && !repaired {
			return nil
		}
		status := SiteStatus{Phase: "Ready"}
		if err := t.Create(t, &corev1.ConfigMap{ObjectMeta: t.named()}); apierrors.IsAlreadyExists(err) && !repaired {
			status.Error = err.Error()
		} else if client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		return t.setStatus(status)
	}}
}

func makesAService(repaired bool) operator {
	o := operator{live: func(t *turn) error {
		return t.have(&corev1.Service{ObjectMeta: t.named(), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}}})
	}}
	if repaired {
		o.owns = []client.Object{&corev1.Service{}}
	}
	return o
}

func makesAClusterRole(repaired bool) operator {
	role := func(t *turn) *rbacv1.ClusterRole {
		return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "site:" + t.site.Namespace + ":" + t.site.Name}}
	}
	o := operator{live: func(t *turn) error { return t.have(role(t)) }, watch: func(b *builder.Builder) {
		b.Watches(&rbacv1.ClusterRole{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, role client.Object) []reconcile.Request {
			if parts := strings.Split(role.GetName(), ":"); parts[0] == "site" {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: parts[1], Name: parts[2]}}}
			}
			return nil
		}))
	}}
	if repaired {
		o.finalize = func(t *turn) error { return client.IgnoreNotFound(t.Delete(t, role(t))) }
	}
	return o
}

// replacesItsChild lets a child go only once it has a successor.
func replacesItsChild(repaired bool) operator {
	return operator{owns: configMaps, always: func(t *turn) error {
		var children corev1.ConfigMapList
		if err := t.children(t.server, &children); err != nil {
			return err
		}
		wanted := t.isLive() || t.site.UID != "" && !repaired
		if wanted && !slices.ContainsFunc(children.Items, func(c corev1.ConfigMap) bool { return c.DeletionTimestamp == nil }) {
			child := &corev1.ConfigMap{ObjectMeta: t.generated()}
			child.Finalizers = []string{finalizer}
			if err := t.Create(t, child); err != nil {
				return err
			}
		}
		for _, child := range children.Items {
			if child.DeletionTimestamp != nil && controllerutil.RemoveFinalizer(&child, finalizer) {
				if err := client.IgnoreNotFound(t.Update(t, &child)); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}

func adopts(repaired bool) operator {
	return operator{owns: configMaps, always: func(t *turn) error {
		if t.isLive() {
			return t.haveContent()
		}
		child := &corev1.ConfigMap{}
		if err := t.Get(t, t.key(), child); err != nil || repaired || t.site.UID == "" || len(child.OwnerReferences) > 0 {
			return client.IgnoreNotFound(err)
		}
		child.OwnerReferences = t.named().OwnerReferences
		return t.Update(t, child)
	}}
}

func deletesItsChild(repaired bool) operator {
	return operator{owns: configMaps, live: (*turn).haveContent, finalize: func(t *turn) error {
		child := &corev1.ConfigMap{}
		if err := t.server.Get(t, t.key(), child); err != nil {
			return client.IgnoreNotFound(err)
		}
		if repaired && (controllerutil.ContainsFinalizer(t.site, metav1.FinalizerOrphanDependents) || !metav1.IsControlledBy(child, t.site)) {
			return nil
		}
		return client.IgnoreNotFound(t.Delete(t, child))
	}}
}

func logsInToFinalize(repaired bool) operator {
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}}
	return operator{needs: []client.Object{login}, owns: configMaps, live: (*turn).haveContent, finalize: func(t *turn) error {
		err := t.server.Get(t, client.ObjectKey{Namespace: t.site.Namespace, Name: "login"}, &corev1.Secret{})
		if repaired {
			err = client.IgnoreNotFound(err) // It falls back on the operator's own login.
		}
		if err == nil {
			audit.Effect(t, "close the account")
		}
		return err
	}}
}

func addsItsFinalizer(repaired bool) operator {
	return operator{always: func(t *turn) error {
		if (t.isLive() || t.site.UID != "" && !repaired) && controllerutil.AddFinalizer(t.site, finalizer) ||
			!t.isLive() && controllerutil.RemoveFinalizer(t.site, finalizer) {
			return client.IgnoreNotFound(t.Update(t, t.site))
		}
		return nil
	}}
}

func expectsItsChild(repaired bool) operator {
	return operator{owns: configMaps, live: func(t *turn) error {
		expectation := t.site.Name
		err := t.Get(t, t.key(), &corev1.ConfigMap{})
		if repaired {
			if expectation = string(t.site.UID); err == nil {
				delete(t.memory, expectation)
			}
		}
		if !apierrors.IsNotFound(err) || t.memory[expectation] != "" {
			return client.IgnoreNotFound(err)
		}
		if err := t.haveContent(); err != nil {
			return err
		}
		t.memory[expectation] = "created"
		return nil
	}}
}

func hasRole(faulty string) func(bool) operator {
	return func(repaired bool) operator {
		o := operator{owns: configMaps, role: "testdata/" + faulty, live: func(t *turn) error {
			if err := t.haveContent(); err != nil {
				return err
			}
			return t.Create(t, &eventsv1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: t.site.Namespace, GenerateName: "published-"}, Regarding: corev1.ObjectReference{Namespace: t.site.Namespace},
				EventTime: metav1.NowMicro(), ReportingController: "example.com/site", ReportingInstance: "one", Action: "Publish", Reason: "Published", Type: corev1.EventTypeNormal,
			})
		}}
		if repaired {
			o.role = "testdata/role.yaml"
		}
		return o
	}
}

func ordersItsEnv(repaired bool) operator {
	return operator{owns: []client.Object{&appsv1.Deployment{}}, live: func(t *turn) error {
		if t.memory["order"] == "" {
			names := strings.Split("ABCDEFGHIJKLMNOP", "")
			if !repaired {
				rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			}
			t.memory["order"] = strings.Join(names, "")
		}
		var env []corev1.EnvVar
		for _, name := range t.memory["order"] {
			env = append(env, corev1.EnvVar{Name: string(name), Value: "on"})
		}
		deployment := t.deployment()
		_, err := t.ensure(deployment, func() { deployment.Spec.Template.Spec.Containers[0].Env = env })
		return err
	}}
}
