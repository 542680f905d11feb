package role

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type files map[string]string

func (f files) read(t *testing.T, path string) ([]Grant, error) {
	folder := t.TempDir()
	for name, text := range f {
		name = filepath.Join(folder, name)
		NewWithT(t).Expect(os.MkdirAll(filepath.Dir(name), 0o700)).To(Succeed())
		NewWithT(t).Expect(os.WriteFile(name, []byte(text), 0o600)).To(Succeed())
	}
	return Read(filepath.Join(folder, path))
}

func roleOf(kind, name, resource string) string {
	return "kind: " + kind + "\nmetadata:\n  name: " + name + "\nrules:\n- apiGroups: [example.com]\n  resources: [" + resource + "]\n  verbs: [get]\n"
}

func binding(kind, role, account string) string {
	return "kind: " + kind + "Binding\nroleRef: {kind: " + kind + ", name: " + role + "}\nsubjects: [{kind: ServiceAccount, name: " + account + "}]\n"
}

func grant(name, resource string, namespaced bool) Grant {
	return Grant{Name: name, Namespaced: namespaced, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"example.com"}, Resources: []string{resource}, Verbs: []string{"get"}}}}
}

var (
	manager, leader = roleOf("ClusterRole", "manager", "sites"), roleOf("Role", "leader", "leases")
	both            = []Grant{grant("manager", "sites", false), grant("leader", "leases", true)}
)

func TestARoleIsReadAsUsersSaveIt(t *testing.T) {
	clean := manager + "---\n" + leader
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	item := func(text string) string { return "- " + strings.ReplaceAll(text, "\n", "\n  ") + "\n" }
	for name, text := range map[string]string{
		"clean":            clean,
		"empty documents":  "---\n---\n# Generated.\n---\n" + clean + "---\n",
		"Windows":          "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"PowerShell":       utf16,
		"carriage returns": strings.ReplaceAll(clean, "\n", "\r"),
		"an end marker":    manager + "... # That was one.\n" + leader,
		"a list":           "kind: List\nitems:\n" + item(manager) + item(leader),
		"a typed list":     "kind: ClusterRoleList\nitems:\n" + item(strings.TrimPrefix(manager, "kind: ClusterRole\n")) + "---\n" + leader,
		"other kinds":      "kind: Policy\nrules: none\n---\n" + clean,
		"a stream of JSON": `{"kind": "ClusterRole", "metadata": {"name": "manager"}, "rules": [{"apiGroups": ["example.com"], "resources": ["sites"], "verbs": ["get"]}]}
			{"kind": "Role", "metadata": {"name": "leader"}, "rules": [{"apiGroups": ["example.com"], "resources": ["leases"], "verbs": ["get"]}]}`,
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(files{"role.yaml": text}.read(t, "role.yaml")).To(Equal(both)) })
	}
}

func TestAFolderGivesOnlyWhatIsBoundToTheOperator(t *testing.T) {
	g := NewWithT(t)
	folder := files{
		"rbac/a.yaml":     "kind: ServiceAccount\nmetadata: {name: operator}\n---\n" + manager + "---\n" + binding("ClusterRole", "manager", "operator"),
		"rbac/b.yml":      leader + "---\n" + binding("Role", "leader", "operator"),
		"rbac/users.yaml": roleOf("ClusterRole", "editor", "'*'") + "---\n" + roleOf("ClusterRole", "metrics", "pods") + "---\n" + binding("ClusterRole", "metrics", "prometheus"),
		"rbac/README.md":  "{{ not YAML",
	}
	g.Expect(folder.read(t, "rbac")).To(Equal(both))

	folder["rbac/kustomization.yaml"] = "resources:\n- a.yaml\n# - b.yml\n- users.yaml\n"
	folder["default/kustomization.yaml"] = "resources: [../rbac]\npatches: [{path: image.yaml, target: {kind: Deployment}}]\n"
	for _, path := range []string{"rbac", "rbac/kustomization.yaml", "default"} {
		g.Expect(folder.read(t, path)).To(Equal(both[:1]), path)
	}
}

func TestAnAggregatedRoleHasItsPartsAndAnotherIsTheServers(t *testing.T) {
	text := strings.Join([]string{
		"kind: ClusterRole\nmetadata: {name: all}\naggregationRule: {clusterRoleSelectors: [{matchLabels: {part: a}}]}\n",
		strings.Replace(manager, "name: manager", "{name: manager, labels: {part: a}}", 1), roleOf("ClusterRole", "other", "pods"),
		binding("ClusterRole", "all", "operator"), binding("ClusterRole", "view", "operator"),
	}, "---\n")
	NewWithT(t).Expect(files{"all.yaml": text}.read(t, "all.yaml")).To(HaveExactElements(grant("all", "sites", false), And(HaveField("Name", "view"), HaveField("OnServer", true))))
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	for want, folder := range map[string]files{
		"no such file":              {"kustomization.yaml": "resources: [role.yaml]"},
		"has no Role or":            {"role.yaml": "kind: ConfigMap\n"},
		"cannot read document 2 of": {"role.yaml": manager + "---\nkind: Role\nrules: none\n"},
		"is a template":             {"role.yaml": "{{- if .Values.rbac }}\n" + manager + "{{- end }}\n"},
		"patches a role":            {"kustomization.yaml": "resources: [role.yaml]\npatches: [{path: more.yaml}]", "role.yaml": manager, "more.yaml": manager},
		"is not on this machine":    {"kustomization.yaml": "resources: [https://example.invalid/rbac]"},
		"includes itself":           {"kustomization.yaml": "resources: [.]"},
	} {
		_, err := folder.read(t, ".")
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
	}
}

func TestARoleHoldsWhereTheOperatorIsInstalled(t *testing.T) {
	g, sites := NewWithT(t), schema.GroupResource{Group: "example.com", Resource: "sites"}
	where := func(grants []Grant, of Grant) (namespaces []string) {
		for _, namespace := range []string{"", "shop", "certs", "other"} {
			if Place(grants, sites, []string{"shop"}).Holds(of, namespace) {
				namespaces = append(namespaces, namespace)
			}
		}
		return namespaces
	}
	g.Expect(where(both, both[0])).To(Equal([]string{"", "shop", "certs", "other"}))
	g.Expect(where(both, both[1])).To(Equal([]string{"certs", "other"}), "the role for its leader election is not for its objects")
	g.Expect(where(both, Grant{Namespaced: true, Namespace: "certs"})).To(Equal([]string{"certs"}))
	namespaced := grant("manager", "sites", true)
	g.Expect(where([]Grant{namespaced}, namespaced)).To(Equal([]string{"shop", "certs", "other"}))
}

func TestTheVerbsThatAResourceLacksAreOneRule(t *testing.T) {
	g := NewWithT(t)
	var lacks []Lack
	for _, verb := range []string{"watch", "list", "watch"} {
		lacks = with(lacks, Lack{Resource: "pods", Verbs: []string{verb}})
	}
	lacks = with(lacks, Lack{Group: "example.com", Resource: "sites/status", Verbs: []string{"patch"}})
	g.Expect(lacks).To(HaveLen(2))
	g.Expect(lacks[0].Marker()).To(Equal(`// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch`))
	g.Expect(lacks[1].Rule()).To(Equal(`{apiGroups: ["example.com"], resources: [sites/status], verbs: [patch]}`))
	g.Expect(lacks[1].Name()).To(Equal("sites.example.com/status"))
}

func TestOnlyAReferenceThatBeginsToBlockNeedsPermission(t *testing.T) {
	before := []metav1.OwnerReference{{UID: "blocked", BlockOwnerDeletion: new(true)}, {UID: "raised"}}
	after := []metav1.OwnerReference{before[0], {UID: "raised", BlockOwnerDeletion: new(true)}, {UID: "loose"}, {UID: "new", BlockOwnerDeletion: new(true)}}
	NewWithT(t).Expect(newlyBlocked(before, after)).To(Equal([]metav1.OwnerReference{after[1], after[3]}))
}
