package cluster

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestServerArgsCombineWithTheDefaults(t *testing.T) {
	g := NewWithT(t)
	combined := func(texts ...string) []string {
		args, err := ParseServerArgs(texts)
		g.Expect(err).NotTo(HaveOccurred())
		return args.withDefaults("https://issuer", false)
	}
	const accountsOff, rbac = "--disable-admission-plugins=ServiceAccount", "--authorization-mode=RBAC"

	g.Expect(combined()).To(ContainElements(accountsOff, rbac, "--service-account-issuer=https://issuer"))
	g.Expect(combined("--disable-admission-plugins=Priority")).To(ContainElements(accountsOff, "--disable-admission-plugins=Priority"))
	g.Expect(combined("--enable-admission-plugins=NodeRestriction")).To(ContainElement(accountsOff))
	g.Expect(combined("--enable_admission_plugins=NodeRestriction,ServiceAccount")).NotTo(ContainElement(accountsOff))
	g.Expect(combined("--authorization-mode=Node,RBAC")).To(And(ContainElement("--authorization-mode=Node,RBAC"), Not(ContainElement(rbac))))
	g.Expect(combined("--authorization-config=/a b")).To(And(ContainElement("--authorization-config=/a b"), Not(ContainElement(rbac))))
	g.Expect(combined("--runtime-config=v1=false", "--runtime-config=api/v1")).To(ContainElement("--runtime-config=api/v1"))
}

func TestServerArgsThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                                            "--name=value",
		"feature-gates=A=true":                        "--name=value",
		"--audit-log-path":                            "--name=value",
		"--feature-gates A=true":                      "--name=value",
		"–-profiling=true":                            "--name=value",
		"--secure_port=1":                             "up's own --port",
		"--etcd-servers-overrides=/events":            "one etcd",
		"--client-ca-file=ca.pem":                     "up makes the certificates",
		"--enable-garbage-collector=false":            "the collector needs it",
		"--authorization-mode=Node":                   "add RBAC",
		"--runtime-config=v1=false":                   "add api/v1=true",
		"--runtime-config=api/all=false, api/v1=true": "add apiextensions.k8s.io/v1=true",
		"--runtime-config=api/all=true,coordination.k8s.io/v1=false": "add coordination.k8s.io/v1=true",
	} {
		_, err := ParseServerArgs([]string{"--v=2", text})
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)), text)
	}
}
