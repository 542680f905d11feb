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
)

// webhookOptions has the operator admit each write of a Site or a Pod in the namespace "hooked".
func webhookOptions() envtest.WebhookInstallOptions {
	return envtest.WebhookInstallOptions{ValidatingWebhooks: []*admissionv1.ValidatingWebhookConfiguration{{
		ObjectMeta: metav1.ObjectMeta{Name: "sites"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "sites.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: new("/admit")}},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: "hooked"}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"v1"}, Resources: []string{"sites", "pods"}},
			}},
		}},
	}}}
}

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
	subject, serving := subjectIn(t, "hooked", o), testEnv.WebhookInstallOptions
	subject.Options.WebhookServer = webhook.NewServer(webhook.Options{Host: serving.LocalServingHost, Port: serving.LocalServingPort, CertDir: serving.LocalServingCertDir})
	subject.Setup = func(mgr manager.Manager) error {
		mgr.GetWebhookServer().Register("/admit", &admission.Webhook{
			Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }),
		})
		return o.setUp(mgr)
	}
	only := []string{"crash"}
	if *wholeAudits > 0 {
		only = nil
	}
	NewWithT(t).Expect(mustRun(t, subject, only...)).To(BeEmpty())
}
