package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

const crdKind = "CustomResourceDefinition"

// manifest is what one file says about CRDs.
type manifest struct {
	crds []*CRD
	// patches are kustomize's: each has a CRD's name, and a part of its spec.
	patches       []*CRD
	unknownFields []string
}

// The decoder splits a file only at "---" after a line feed, and would drop the documents that follow
// YAML's other line end, or its other marker.
var (
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	documentEnd = regexp.MustCompile(`(?m)^\.\.\.[ \t]*$`)
)

func readManifest(path string) (manifest, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return manifest{}, errors.Unwrap(err)
	}
	// As kubectl reads a manifest.
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(content))
	if err != nil {
		return manifest{}, err
	}
	text = documentEnd.ReplaceAllString(lineEnds.Replace(text), "---")
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), len(text))

	var m manifest
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return m, nil
		}
		if err != nil {
			// The parser may quote any amount of the file.
			return manifest{}, fmt.Errorf("document %d is not valid YAML or JSON (%.120s): correct it, or name a file of CRDs", number, object.Text(err.Error()))
		}
		if err := m.add(document, metav1.TypeMeta{}); err != nil {
			return manifest{}, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// add takes in a document. An item of a typed list may leave its type implied.
func (m *manifest) add(document json.RawMessage, implied metav1.TypeMeta) error {
	if bytes.HasPrefix(document, []byte("[")) {
		var items []json.RawMessage
		err := json.Unmarshal(document, &items)
		for _, item := range items {
			err = cmp.Or(err, m.add(item, implied))
		}
		return err
	}
	if !bytes.HasPrefix(document, []byte("{")) {
		return nil // Comments, or plain text.
	}
	var outline struct {
		metav1.TypeMeta
		Items json.RawMessage `json:"items"`
		Spec  json.RawMessage `json:"spec"`
	}
	if err := json.Unmarshal(document, &outline); err != nil {
		return err
	}
	is := metav1.TypeMeta{Kind: cmp.Or(outline.Kind, implied.Kind), APIVersion: cmp.Or(outline.APIVersion, implied.APIVersion)}
	switch {
	case is.Kind == crdKind:
		return m.addCRD(document, is)
	case outline.Items != nil && is.Kind == crdKind+"List":
		return m.add(outline.Items, metav1.TypeMeta{Kind: crdKind, APIVersion: is.APIVersion})
	case outline.Items != nil: // As to kubectl, that makes it a list.
		return m.add(outline.Items, metav1.TypeMeta{})
	case namesAKind(outline.Spec) && (is.Kind == "" || strings.HasPrefix(is.APIVersion, apiextensionsv1.GroupName+"/")):
		return fmt.Errorf("it looks like a CRD, but its kind is %.60q: write %s", is.Kind, crdKind)
	}
	return nil
}

func namesAKind(spec json.RawMessage) bool {
	var s struct{ Names struct{ Kind string } }
	return json.Unmarshal(spec, &s) == nil && s.Names.Kind != ""
}

func (m *manifest) addCRD(document json.RawMessage, is metav1.TypeMeta) error {
	if served := apiextensionsv1.SchemeGroupVersion.String(); is.APIVersion != served {
		return fmt.Errorf("its apiVersion is %.60q, which Kubernetes does not serve: write it for %s", is.APIVersion, served)
	}
	crd := &CRD{}
	unknown, err := strictjson.UnmarshalStrict(document, crd, strictjson.DisallowUnknownFields)
	if err != nil {
		return err
	}
	crd.TypeMeta = is
	crd.ResourceVersion = "" // Left by "kubectl get -o yaml", and refused by a create.
	if crd.Spec.Group == "" && crd.Spec.Names.Kind == "" && !hasUnknownTopField(unknown) {
		m.patches = append(m.patches, crd)
		return nil
	}
	m.crds = append(m.crds, crd)
	for _, field := range unknown {
		m.unknownFields = append(m.unknownFields, object.Text(field.Error()))
	}
	return nil
}

// hasUnknownTopField tells a CRD whose spec is misspelt, or is not indented, from a patch.
func hasUnknownTopField(unknown []error) bool {
	return slices.ContainsFunc(unknown, func(err error) bool {
		field, ok := errors.AsType[strictjson.FieldError](err)
		// kustomize's directives, such as $patch, are no mistake.
		return ok && !strings.ContainsAny(field.FieldPath(), ".$")
	})
}
