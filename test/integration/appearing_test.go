package integration

import (
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var tokenOfRobot = With(`{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: robot}}}`)

// addressOf returns "" for a Service or an Ingress that has none.
func addressOf(f *Fixture, o *Object) string {
	f.Helper()
	addresses, _, _ := unstructured.NestedSlice(f.Get(o).Object, "status", "loadBalancer", "ingress")
	if len(addresses) == 0 {
		return ""
	}
	return addresses[0].(map[string]any)["ip"].(string)
}

var appearingCases = cases{
	"a token Secret gets a token that the server accepts": func(f *Fixture) {
		f.Create(ServiceAccount, "robot")
		data := As[corev1.Secret](f, settled(f, Secret, "token", tokenOfRobot)).Data
		f.Expect(data).To(And(HaveKeyWithValue("ca.crt", f.Config.CAData), HaveKeyWithValue("namespace", []byte(f.Namespace.GetName()))))
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(data["token"])}}
		f.Expect(f.Typed.AuthenticationV1().TokenReviews().Create(f.Ctx, review, metav1.CreateOptions{})).
			To(HaveField("Status.User.Username", "system:serviceaccount:"+f.Namespace.GetName()+":robot"))
	},
	"a load balancer gets Endpoints and an address of its own": func(f *Fixture) {
		service, other := f.Create(LoadBalancer, "web"), f.Create(LoadBalancer, "other")
		f.Expect(f.GC.Explain(f.Ctx, service)).To(ContainSubstring("has no ready Pod with the labels app=test"))
		web := settled(f, Deployment, "web", With(`spec: {replicas: 3}`))
		f.Expect(addressOf(f, service)).To(And(HavePrefix("203.0.113."), Not(Equal(addressOf(f, other)))))
		for _, replicas := range []string{"5", "2"} {
			f.Patch(web, `spec: {replicas: `+replicas+`}`)
			f.Settle()
			f.Expect(f.List(Endpoints)[1].Object["subsets"]).To(ConsistOf(HaveKeyWithValue("addresses", HaveLen(available(f, web)))))
		}
	},
	"a load balancer of another class is left alone": func(f *Fixture) {
		service := settled(f, LoadBalancer, "web", With(`spec: {loadBalancerClass: example.com/mine}`))
		f.Expect(addressOf(f, service)).To(BeEmpty())
		f.Expect(f.GC.Explain(f.Ctx, nil)).To(ContainSubstring("waits for an address from the load balancer of class example.com/mine"))
	},
	"an address that a test wrote or took away stays so": func(f *Fixture) {
		for _, kind := range []Kind{LoadBalancer, Ingress} {
			o := settled(f, kind, "web")
			for address, list := range map[string]string{"192.0.2.9": `[{ip: 192.0.2.9}]`, "": `null`} {
				f.Patch(o, `status: {loadBalancer: {ingress: `+list+`}}`, "status")
				f.Settle()
				f.Expect(addressOf(f, o)).To(Equal(address))
				restarts["Resume"](f)
				f.Settle()
				f.Expect(addressOf(f, o)).To(Equal(address))
			}
		}
	},
	"an address that a change of type took away during a pause comes back": func(f *Fixture) {
		service := settled(f, LoadBalancer, "web", With(`metadata: {labels: {ingress: public}}`))
		f.Must(f.GC.Pause(f.Ctx))
		f.Patch(service, `spec: {type: NodePort}`)
		f.Patch(service, `spec: {type: LoadBalancer}`)
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()
		f.Expect(addressOf(f, service)).NotTo(BeEmpty())

		f.Patch(service, `status: {loadBalancer: {ingress: []}}`, "status")
		f.Settle()
		f.Expect(addressOf(f, service)).To(BeEmpty())
	},
	"Endpoints that have no Service yet outlast a restart": func(f *Fixture) {
		endpoints := f.Create(Endpoints, "external")
		restarts["Resume"](f)
		f.Settle()
		f.ExpectState(Alive, endpoints)
	},
}
