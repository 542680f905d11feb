package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/version"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// dropServiceConversion takes out a conversion webhook behind a Service, since none can answer
// here. The server would then only relabel an object, and prune what the other version spells
// differently. So one version is left served, and the result says which are not.
func dropServiceConversion(crd *CRD, patched *apiextensionsv1.CustomResourceConversion) (warning string) {
	c := cmp.Or(patched, crd.Spec.Conversion)
	if c == nil || c.Webhook == nil || c.Webhook.ClientConfig == nil || c.Webhook.ClientConfig.Service == nil {
		return ""
	}
	crd.Spec.Conversion = nil
	kept := versionToKeep(crd.Spec.Versions)
	if kept == "" {
		return ""
	}
	var dropped []string
	for i, v := range crd.Spec.Versions {
		if v.Served && v.Name != kept {
			dropped = append(dropped, v.Name)
		}
		crd.Spec.Versions[i].Served, crd.Spec.Versions[i].Storage = v.Name == kept, v.Name == kept
	}
	if len(dropped) == 0 {
		return ""
	}
	return object.Text(fmt.Sprintf("the CRD %s is served as %s and not as %s, since its conversion webhook names a Service, and none can answer here: run the webhook on this machine, and give the CRD its url",
		crd.Name, kept, strings.Join(dropped, " or ")))
}

// versionToKeep returns the storage version if that is served, or else the one that clients prefer.
func versionToKeep(versions []apiextensionsv1.CustomResourceDefinitionVersion) (kept string) {
	for _, v := range versions {
		switch {
		case v.Served && v.Storage:
			return v.Name
		case v.Served && (kept == "" || version.CompareKubeAwareVersionStrings(v.Name, kept) > 0):
			kept = v.Name
		}
	}
	return kept
}

// patchedConversion returns the conversion that a patch gives a CRD: one of those that were read
// with it, or one of a kustomization above it. A kubebuilder project has it nowhere else.
func patchedConversion(d definition, patches []*CRD) *apiextensionsv1.CustomResourceConversion {
	if c := d.crd.Spec.Conversion; c != nil && c.Strategy == apiextensionsv1.WebhookConverter {
		return nil
	}
	file, _ := filepath.Abs(d.file)
	for _, dir := range []string{filepath.Dir(file), filepath.Dir(filepath.Dir(file))} {
		for _, patchFile := range patchFilesFor(file, dir) {
			m, _ := readManifest(patchFile) // Its faults are for kustomize to report.
			patches = slices.Concat(patches, m.patches)
		}
	}
	for _, patch := range patches {
		if patch.Name == d.crd.Name && patch.Spec.Conversion != nil {
			return patch.Spec.Conversion
		}
	}
	return nil
}

// patchFilesFor returns the patches of the kustomization in dir, if file is among its resources.
func patchFilesFor(file, dir string) (files []string) {
	var kustomization struct {
		Resources, PatchesStrategicMerge []string
		Patches                          []struct{ Path string }
	}
	content, err := os.ReadFile(filepath.Join(dir, "kustomization.yaml"))
	if err != nil || yaml.Unmarshal(content, &kustomization) != nil ||
		!slices.ContainsFunc(kustomization.Resources, func(resource string) bool { return filepath.Join(dir, resource) == file }) {
		return nil
	}
	for _, path := range kustomization.PatchesStrategicMerge {
		files = append(files, filepath.Join(dir, path))
	}
	for _, patch := range kustomization.Patches {
		files = append(files, filepath.Join(dir, patch.Path))
	}
	return files
}
