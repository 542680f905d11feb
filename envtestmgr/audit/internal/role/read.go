// Package role owns an operator's RBAC role: it reads it from the user's files, says
// where each part of it holds, has the server judge the operator's requests by it, and
// words the rules that it lacks.
package role

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// document has the fields that matter of a role, a binding, a ServiceAccount or a list.
type document struct {
	Kind            string
	Metadata        metav1.ObjectMeta
	Rules           []rbacv1.PolicyRule
	AggregationRule *rbacv1.AggregationRule
	Subjects        []rbacv1.Subject
	RoleRef         rbacv1.RoleRef
	Items           []json.RawMessage
}

type kustomization struct {
	Resources, Bases, Components []string
	Patches, PatchesJSON6902     []struct {
		Path, Patch string
		Target      struct{ Kind string }
	}
	PatchesStrategicMerge []string
}

const renderIt = `render it with "kustomize build" or "helm template", and give that file`

// Read returns what a file, a folder of files or kustomize's folder grants the operator.
func Read(path string) ([]Grant, error) {
	documents, err := readPath(path, nil)
	if err != nil {
		return nil, err
	}
	grants := grantsIn(documents)
	if len(grants) == 0 {
		return nil, fmt.Errorf("%s has no Role or ClusterRole that is bound to a ServiceAccount: give the operator's, such as config/rbac/role.yaml", path)
	}
	return grants, nil
}

// readPath is given the folders that have led to path.
func readPath(path string, through []string) (all []document, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		here, _ := os.Getwd()
		return nil, fmt.Errorf("%w: a relative path starts in %s", err, here)
	case !info.IsDir() && isKustomization(filepath.Base(path)):
		path = filepath.Dir(path)
	case !info.IsDir():
		return readFile(path)
	}
	if slices.Contains(through, path) {
		return nil, fmt.Errorf("the kustomization in %s includes itself", path)
	}
	names, err := filesOf(path)
	for _, name := range names {
		documents, err := readPath(filepath.Join(path, name), append(through, path))
		if err != nil {
			return nil, err
		}
		all = append(all, documents...)
	}
	return all, err
}

func isKustomization(name string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, name)
}

func filesOf(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name := entry.Name()
		if isKustomization(name) {
			return resourcesOf(filepath.Join(folder, name))
		}
		if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	return names, err
}

// resourcesOf refuses a kustomization that would give another role than its files have.
func resourcesOf(file string) ([]string, error) {
	text, err := readText(file)
	var k kustomization
	if err == nil {
		err = utilyaml.Unmarshal([]byte(text), &k)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", file, err)
	}
	patches := k.PatchesStrategicMerge
	for _, p := range append(k.Patches, k.PatchesJSON6902...) {
		patches = append(patches, p.Path, p.Patch, "kind: "+p.Target.Kind)
	}
	for _, patch := range patches {
		content, _ := readText(filepath.Join(filepath.Dir(file), patch)) // It is a file's name, or the patch itself.
		if text := patch + content; strings.Contains(text, "kind: Role") || strings.Contains(text, "kind: ClusterRole") {
			return nil, fmt.Errorf("%s patches a role or a binding: %s", file, renderIt)
		}
	}
	resources := slices.Concat(k.Resources, k.Bases, k.Components)
	if n := slices.IndexFunc(resources, func(r string) bool { return strings.Contains(r, "//") || strings.Contains(r, "?ref=") }); n >= 0 {
		return nil, fmt.Errorf("%s includes %q, which is not on this machine: %s", file, resources[n], renderIt)
	}
	return resources, nil
}

func readText(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(content))
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), err
}

var endMarker = regexp.MustCompile(`(?m)^\.\.\.([ \t].*)?$`)

func readFile(file string) (all []document, err error) {
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	// The decoder splits at "---" alone, and would drop what follows an end marker.
	decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(endMarker.ReplaceAllString(text, "---")), len(text)+1)
	for n := 1; ; n++ {
		var part json.RawMessage
		err := decoder.Decode(&part)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		var documents []document
		if err == nil {
			documents, err = decode(part, "")
		}
		switch {
		case err != nil && strings.Contains(text, "{{"):
			return nil, fmt.Errorf("%s is a template: %s", file, renderIt)
		case err != nil:
			return nil, fmt.Errorf("cannot read document %d of %s: %w", n, file, err)
		}
		all = append(all, documents...)
	}
}

// decode is given the kind that a list implies for its items.
func decode(text []byte, implied string) (all []document, err error) {
	head := struct{ Kind string }{implied}
	if err := utilyaml.Unmarshal(text, &head); err != nil {
		return nil, err
	}
	itemKind, isList := strings.CutSuffix(head.Kind, "List")
	if !slices.Contains([]string{"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding", "ServiceAccount", ""}, itemKind) {
		return nil, nil
	}
	d := document{Kind: head.Kind}
	if err := utilyaml.Unmarshal(text, &d); err != nil || !isList {
		return []document{d}, err
	}
	for _, item := range d.Items {
		documents, err := decode(item, itemKind)
		if err != nil {
			return nil, err
		}
		all = append(all, documents...)
	}
	return all, nil
}
