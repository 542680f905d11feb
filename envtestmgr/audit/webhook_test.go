package audit_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

// webhookOptions has the operator admit each write of a Site or a Pod in the namespace "hooked",
// each creation or deletion of the namespace "guarded" or of a Site in it, and each deletion of a ConfigMap in "swept".
func webhookOptions() envtest.WebhookInstallOptions {
	hook := func(namespace string, operations []admissionv1.OperationType, resources ...string) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: namespace + ".example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: new("/admit")}},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: operations, Rule: admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"v1"}, Resources: resources},
			}},
		}
	}
	return envtest.WebhookInstallOptions{ValidatingWebhooks: []*admissionv1.ValidatingWebhookConfiguration{{
		ObjectMeta: metav1.ObjectMeta{Name: "sites"},
		Webhooks: []admissionv1.ValidatingWebhook{
			hook("hooked", []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}, "sites", "pods"),
			hook("guarded", []admissionv1.OperationType{admissionv1.Create, admissionv1.Delete}, "sites", "namespaces"),
			hook("swept", []admissionv1.OperationType{admissionv1.Delete}, "configmaps"),
		},
	}}}
}

// hookedSubject serves the webhook. All have one port, so their tests must not be parallel.
func hookedSubject(t *testing.T, namespace string, o operator, admit admission.HandlerFunc) audit.Subject {
	subject, serving := subjectIn(t, namespace, o), testEnv.WebhookInstallOptions
	subject.Options.WebhookServer = webhook.NewServer(webhook.Options{Host: serving.LocalServingHost, Port: serving.LocalServingPort, CertDir: serving.LocalServingCertDir})
	subject.Setup = func(mgr manager.Manager) error {
		mgr.GetWebhookServer().Register("/admit", &admission.Webhook{Handler: admit})
		return o.setUp(mgr)
	}
	return subject
}

func allow(context.Context, admission.Request) admission.Response { return admission.Allowed("") }

// The crash takes the webhook away just as the ReplicaSet's controller needs it. That one then backs off, unseen by Settle.
func TestAnOperatorWithWebhooksIsAudited(t *testing.T) {
	o := operator{owns: []client.Object{&appsv1.Deployment{}}, finalize: func(*turn) error { return nil }, live: func(t *turn) error {
		deployment := t.deployment()
		deployment.Spec.Replicas = new(int32(1))
		if err := t.have(deployment); err != nil || deployment.Status.ReadyReplicas == 0 {
			return err
		}
		return t.setStatus(SiteStatus{Phase: "Ready"})
	}}
	only := []string{"crash"}
	if *wholeAudits > 0 {
		only = nil
	}
	NewWithT(t).Expect(mustRun(t, hookedSubject(t, "hooked", o, allow), only...)).To(BeEmpty())
}

func TestAnOperatorMayHaveToAdmitItsNamespace(t *testing.T) {
	g := NewWithT(t)
	g.Expect(mustRun(t, hookedSubject(t, "guarded", sound, allow), "delete")).To(BeEmpty())
	g.Expect(direct.Get(t.Context(), client.ObjectKey{Name: "guarded"}, &corev1.Namespace{})).To(MatchError(ContainSubstring("not found")))
}

// The namespace has kube-root-ca.crt, which no run made, and a finalizer as a webhook would give it.
func TestANamespaceGoesThoughItsContentsAndItsFinalizerNeedTheOperator(t *testing.T) {
	g, subject, namespace := NewWithT(t), hookedSubject(t, "swept", sound, allow), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "swept"}}
	subject.Steps = []audit.Step{func(ctx context.Context, _ client.Client) error {
		return direct.Patch(ctx, namespace, mergePatch(`{"metadata":{"finalizers":["example.com/tenant"]}}`))
	}}
	g.Expect(mustRun(t, subject, "clean")).To(BeEmpty())
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace)).To(MatchError(ContainSubstring("not found")))
}

// As for a class that is in use: only a living operator would come to allow its deletion.
func TestAWebhookCannotRefuseTheCleanUp(t *testing.T) {
	g := NewWithT(t)
	subject := hookedSubject(t, "guarded", sound, func(_ context.Context, r admission.Request) admission.Response {
		return admission.ValidationResponse(r.Operation != "DELETE", "it is in use")
	})
	interrupted, cancel := context.WithCancel(t.Context())
	defer cancel()
	subject.Steps = []audit.Step{func(context.Context, client.Client) error {
		cancel()
		return nil
	}}
	g.Expect(audit.Run(interrupted, gc, cfg, subject)).Error().To(MatchError("audit: context canceled"))
	g.Expect(direct.Get(t.Context(), client.ObjectKey{Name: "guarded"}, &corev1.Namespace{})).To(MatchError(ContainSubstring("not found")))
}
