package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// CRD is short for a CustomResourceDefinition.
type CRD = apiextensionsv1.CustomResourceDefinition

// ReadCRDs returns the CRDs in the given files, and in the YAML and JSON files directly inside the
// given folders. It passes over other documents, but each path must yield a CRD.
//
// envtest's own reader is not used: its errors name no file, and it passes over a List, a file
// with another extension and a folder with no CRD in silence.
func ReadCRDs(paths []string) ([]*CRD, error) {
	var all []*CRD
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read CRDs from %q: %w", path, errors.Unwrap(err))
		}
		before := len(all)
		for _, file := range files {
			crds, err := readCRDFile(file)
			if err != nil {
				return nil, fmt.Errorf("cannot read CRDs from %q: %w", file, err)
			}
			all = append(all, crds...)
		}
		if len(all) == before {
			return nil, fmt.Errorf("found no CustomResourceDefinition in %q: name the file or the very folder that holds them, such as config/crd/bases", path)
		}
	}
	return all, nil
}

func filesAt(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		// Hidden files are editors' locks and macOS's ._ companions.
		if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}

func readCRDFile(path string) ([]*CRD, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	// As kubectl reads a manifest.
	text := transform.NewReader(bytes.NewReader(content), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	decoder := yaml.NewYAMLOrJSONDecoder(text, len(content))

	var all []*CRD
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			// The parser may quote any amount of the file.
			return nil, fmt.Errorf("document %d is not valid YAML or JSON (%.120s): correct it, or name a file of CRDs", number, object.Text(err.Error()))
		}
		crds, err := decodeDocument(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		all = append(all, crds...)
	}
}

func decodeDocument(document json.RawMessage) ([]*CRD, error) {
	if !bytes.HasPrefix(document, []byte("{")) {
		return nil, nil // No object: comments, plain text, or a JSON patch.
	}
	var kind metav1.TypeMeta
	if err := json.Unmarshal(document, &kind); err != nil {
		return nil, err
	}
	switch kind.Kind {
	case "List", "CustomResourceDefinitionList":
		return decodeList(document)
	case "CustomResourceDefinition":
		return decodeCRD(document, kind.APIVersion)
	default:
		return nil, nil
	}
}

func decodeList(document json.RawMessage) ([]*CRD, error) {
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(document, &list); err != nil {
		return nil, err
	}
	var all []*CRD
	for _, item := range list.Items {
		crds, err := decodeDocument(item)
		if err != nil {
			return nil, err
		}
		all = append(all, crds...)
	}
	return all, nil
}

func decodeCRD(document json.RawMessage, apiVersion string) ([]*CRD, error) {
	if served := apiextensionsv1.SchemeGroupVersion.String(); apiVersion != served {
		return nil, fmt.Errorf("its apiVersion is %.60q, which Kubernetes does not serve: write it for %s", apiVersion, served)
	}
	crd := &CRD{}
	if err := json.Unmarshal(document, crd); err != nil {
		return nil, err
	}
	if crd.Spec.Group == "" && crd.Spec.Names.Kind == "" {
		return nil, nil // A kustomize patch.
	}
	crd.ResourceVersion = "" // Left by "kubectl get -o yaml", and refused by a create.
	return []*CRD{crd}, nil
}
