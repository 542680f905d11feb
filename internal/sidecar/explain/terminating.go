package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

func (e *explainer) whyTerminating(o *mirror.Object) []Finding {
	problems := e.problemsOf(o)
	var findings []Finding
	if o.Is(mirror.Namespaces) {
		findings = e.whyNamespaceWaits(o)
	}
	if o.Is(mirror.Pods) && ptr.Deref(o.DeletionGracePeriodSeconds, 0) > 0 {
		findings = append(findings, e.whyPodWaits(o))
	}
	for _, finalizer := range o.Finalizers {
		findings = append(findings, e.whyFinalizerStays(o, finalizer))
	}
	if len(problems) > 0 { // They are why the sidecar has not got to it.
		findings = slices.DeleteFunc(findings, func(f Finding) bool { return f.Cause == causePending })
	}
	if findings = append(problems, findings...); len(findings) == 0 {
		return []Finding{waiting(o, causePending, "the server to remove it", "")}
	}
	return findings
}

func (e *explainer) whyFinalizerStays(o *mirror.Object, finalizer string) Finding {
	due := func(controller string) Finding {
		return e.due(o, waitsForPrefix+"finalizer "+finalizer, controller)
	}
	switch {
	case finalizer == metav1.FinalizerDeleteDependents || finalizer == metav1.FinalizerOrphanDependents:
		blockers := e.blockersOf(o)
		if len(blockers) == 0 {
			return due(controllers.GarbageCollector)
		}
		how := " (foreground deletion)"
		if finalizer == metav1.FinalizerOrphanDependents {
			how = " to be orphaned"
		}
		return e.waitsFor(o, causeDependents, object.Count(len(blockers), "dependent")+how, blockers)

	case finalizer == volumeutil.PVCProtectionFinalizer:
		if users := e.podsUsing(o); len(users) > 0 {
			f := e.waitsFor(o, causeInUse, object.Count(len(users), "Pod")+" using it", users)
			f.Advice = "A claim stays until every scheduled Pod that uses it has gone."
			return f
		}
		return due(controllers.PVCProtection)

	case finalizer == volumeutil.PVProtectionFinalizer:
		volume, err := e.Client.CoreV1().PersistentVolumes().Get(e.ctx, o.Name, metav1.GetOptions{})
		if err == nil && volume.Status.Phase == corev1.VolumeBound {
			if claim := volume.Spec.ClaimRef; claim != nil && e.isOn(controllers.Binder) {
				ref := object.Ref{Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name}
				return waiting(o, causeInUse, "its claim to go", "Delete "+ref.String()+".")
			}
			return waiting(o, causeInUse, "its phase to stop being Bound", "Set its status.phase to Released, or turn on the "+controllers.Binder+" controller.")
		}
		return due(controllers.PVProtection)

	case finalizer == apiextensionsv1.CustomResourceCleanupFinalizer && o.Is(mirror.CRDs):
		objects := slices.Collect(e.State.OfKind(schema.ParseGroupResource(o.Name)))
		return e.waitsFor(o, causeContents, "the server to delete "+object.Count(len(objects), "object")+" of its kind", objects)
	}
	return foreignFinalizer(o, finalizer)
}

func foreignFinalizer(o *mirror.Object, finalizer string) Finding {
	return waiting(o, causeFinalizer, "finalizer "+object.Text(finalizer), "No controller in the sidecar removes that finalizer. Is yours running?")
}

func (e *explainer) blockersOf(o *mirror.Object) []*mirror.Object {
	return slices.DeleteFunc(slices.Clone(e.dependents[o.UID]), func(dependent *mirror.Object) bool {
		return !slices.ContainsFunc(dependent.OwnerReferences, func(r metav1.OwnerReference) bool {
			return r.UID == o.UID && ownership.Holds(r, o)
		})
	})
}

func (e *explainer) whyPodWaits(o *mirror.Object) Finding {
	where := "its node"
	if pod, err := e.Client.CoreV1().Pods(o.Namespace).Get(e.ctx, o.Name, metav1.GetOptions{}); err == nil {
		where = "node " + object.Text(pod.Spec.NodeName)
		if pod.Spec.NodeName != "" && e.hasKubelet(pod) {
			return e.due(o, waitsForPrefix+where, controllers.Node)
		}
	}
	return waiting(o, causeKubelet, "the kubelet of "+where, "envtest has no kubelet. Delete the Pod with a grace period of 0.")
}

func (e *explainer) podsUsing(claim *mirror.Object) []*mirror.Object {
	pods, err := e.Client.CoreV1().Pods(claim.Namespace).List(e.ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var users []*mirror.Object
	for _, pod := range pods.Items {
		uses := slices.Contains(node.ClaimsOf(&pod), claim.Name)
		if user := e.State.ByUID(pod.UID); uses && pod.Spec.NodeName != "" && user != nil {
			users = append(users, user)
		}
	}
	return users
}

func (e *explainer) whyNamespaceWaits(o *mirror.Object) []Finding {
	findings := e.unavailableAPIs(o)
	if pods := slices.Collect(e.State.In(mirror.Pods, o.Name)); len(pods) > 0 {
		return append(findings, e.waitsFor(o, causeContents, object.Count(len(pods), "Pod")+", which must go first", pods))
	}
	if contents := slices.Collect(e.State.InNamespace(o.Name)); len(contents) > 0 {
		return append(findings, e.waitsFor(o, causeContents, object.Count(len(contents), "object")+" in it", contents))
	}
	namespace, err := e.Client.CoreV1().Namespaces().Get(e.ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return findings
	}
	for _, finalizer := range namespace.Spec.Finalizers {
		if finalizer != corev1.FinalizerKubernetes {
			findings = append(findings, foreignFinalizer(o, string(finalizer)))
		} else if len(findings) == 0 {
			findings = append(findings, e.due(o, waitsForPrefix+"finalizer kubernetes", controllers.Namespace))
		}
	}
	return findings
}
