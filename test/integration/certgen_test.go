package integration

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

const certgen = "example.com/charts/kube-webhook-certgen:v1@sha256:0"

// runCertgen has a Job of that image end, with the arguments that charts give and some more.
func runCertgen(f *Fixture, image, args string, exitCode int32) {
	f.Helper()
	job := settled(f, Job, Unique("hook"), With(`spec: {backoffLimit: 0, template: {spec: {containers: [{name: main, image: "`+image+`",
  args: [`+args+`, "--host=web,web.$(NS).svc", "--namespace=$(NS)", --secret-name, serving, --log-level=debug],
  env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]}]}}}`))
	f.Must(f.GC.Finish(f.Ctx, job, exitCode))
}

// certgenFor has a Pod make a Secret in that namespace, and end.
func certgenFor(namespace string) Option {
	return With(`{metadata: {annotations: {envtest-gc.io/exit-code: "0"}}, spec: {restartPolicy: Never,
  containers: [{name: main, image: "` + certgen + `", args: [create, --host=web, --secret-name=serving, --namespace=` + namespace + `]}]}}`)
}

var certgenCases = cases{
	"kube-webhook-certgen makes the Secret that a Pod waits for, once": func(f *Fixture) {
		pod := settled(f, Pod, "web", With(`spec: `+mounting(`secret: {secretName: serving}`)))
		runCertgen(f, certgen, "create, --key-name=tls.key", 0)
		f.Expect(f.Get(pod)).To(beRunning)

		secret := f.List(Secret)[0]
		data := As[corev1.Secret](f, secret).Data
		pair, err := tls.X509KeyPair(data["cert"], data["tls.key"])
		f.Must(err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(data["ca"])
		f.Expect(pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "web." + pod.GetNamespace() + ".svc"})).NotTo(BeEmpty())

		runCertgen(f, certgen, "create", 0)
		f.Expect(As[corev1.Secret](f, secret).Data).To(Equal(data))
	},
	"kube-webhook-certgen ends once its Secret's namespace is there": func(f *Fixture) {
		namespace := Unique("later")
		pod := settled(f, Pod, "hook", certgenFor(namespace))
		f.Expect(f.Get(pod)).To(beRunning)
		settled(f, Namespace, namespace)
		f.Expect(podStatus(f, pod).Phase).To(Equal(corev1.PodSucceeded))
	},
	"no Secret comes of a failure, another command or another image": func(f *Fixture) {
		runCertgen(f, certgen, "create", 1)
		runCertgen(f, certgen, "patch", 0)
		runCertgen(f, "example.com/kube-webhook-certgen/other:v1", "create", 0)
		f.Expect(f.List(Secret)).To(BeEmpty())
	},
}

func TestAScopeWaitsForAPodWhoseSecretIsOutsideIt(t *testing.T) {
	neighbour, proxy := givenControllersBehindAProxy(t, "node")
	f := neighbour.InNewNamespace()
	scope := begin(f, f)
	arrived, proceed := proxy.Hold(func(r *http.Request) bool { return r.Method == http.MethodPost && path.Base(r.URL.Path) == "secrets" })
	pod := f.Create(Pod, "hook", certgenFor(neighbour.Namespace.GetName()))
	<-arrived
	time.AfterFunc(moment, proceed)

	f.Must(scope.Settle(f.Ctx))
	f.Expect(podStatus(f, pod).Phase).To(Equal(corev1.PodSucceeded))
	f.Delete(f.Namespace, Background)
}
