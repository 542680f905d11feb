package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// CRD is short for a CustomResourceDefinition.
type CRD = apiextensionsv1.CustomResourceDefinition

// ReadCRDs returns the CRDs in the given files, and in the YAML and JSON files directly inside the
// given folders, as this cluster can serve them. It passes over other documents, but each path must
// yield a CRD. Whatever it leaves out of a CRD, and each CRD that it leaves out, gets a warning.
//
// envtest's own reader is not used: its errors name no file, and it passes over a List, a file
// with another extension and a folder with no CRD in silence.
func ReadCRDs(paths []string) (crds []*CRD, warnings []string, err error) {
	var set crdSet
	var unread []string
	for _, path := range paths {
		files, others, err := filesAt(path)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot read CRDs from %q: %w", path, errors.Unwrap(err))
		}
		unread = append(unread, others...)
		found := false
		for _, file := range files {
			m, err := readManifest(file)
			if err != nil {
				return nil, nil, fmt.Errorf("cannot read CRDs from %q: %w", file, err)
			}
			found = found || len(m.crds) > 0
			set.add(file, m)
		}
		if !found {
			return nil, nil, fmt.Errorf("found no CustomResourceDefinition in %q: name the file or the very folder that holds them, such as config/crd/bases", path)
		}
	}
	for _, path := range unread {
		set.warnIfItHoldsMore(path)
	}
	for _, d := range set.definitions {
		if warning := dropServiceConversion(d.crd, patchedConversion(d, set.patches)); warning != "" {
			set.warnings = append(set.warnings, warning)
		}
		crds = append(crds, d.crd)
	}
	return crds, set.warnings, nil
}

// crdSet has one definition for each name.
type crdSet struct {
	definitions []definition
	patches     []*CRD
	warnings    []string
}

type definition struct {
	crd  *CRD
	file string
}

func (s *crdSet) index(crd *CRD) int {
	return slices.IndexFunc(s.definitions, func(d definition) bool { return d.crd.Name == crd.Name })
}

// add lets the last definition win, as kubectl apply does.
func (s *crdSet) add(file string, m manifest) {
	if len(m.unknownFields) > 0 {
		s.warnings = append(s.warnings, fmt.Sprintf("%q has what no CRD has, and the server ignores (%.200s): correct or remove it", file, strings.Join(m.unknownFields, ", ")))
	}
	s.patches = append(s.patches, m.patches...)
	for _, crd := range m.crds {
		i := s.index(crd)
		if i < 0 {
			s.definitions = append(s.definitions, definition{crd, file})
			continue
		}
		if earlier := s.definitions[i]; !reflect.DeepEqual(earlier.crd.Spec, crd.Spec) {
			s.warnings = append(s.warnings, fmt.Sprintf("the CRD %q in %q replaces a different one in %q: keep only one", crd.Name, file, earlier.file))
		}
		s.definitions[i] = definition{crd, file}
	}
}

// warnIfItHoldsMore looks for a CRD that the set lacks, in a file or anywhere under a folder.
// What cannot be read there is no error, since nobody asked for it.
func (s *crdSet) warnIfItHoldsMore(path string) {
	holdsMore := func(file, named string) bool {
		m, _ := readManifest(file)
		i := slices.IndexFunc(m.crds, func(crd *CRD) bool { return s.index(crd) < 0 })
		if i >= 0 {
			s.warnings = append(s.warnings, fmt.Sprintf(
				"the CRD %q is not installed, since --crds reads only a folder's own .yaml, .yml and .json files: add a --crds for %q", m.crds[i].Name, named))
		}
		return i >= 0
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		holdsMore(path, path)
		return
	}
	_ = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.IsDir() {
			return nil
		}
		if name != "." && isHidden(entry.Name()) {
			return fs.SkipDir
		}
		folder := filepath.Join(path, name)
		files, _, _ := filesAt(folder)
		for _, file := range files {
			if holdsMore(file, folder) {
				break
			}
		}
		return nil
	})
}

// filesAt returns the files to read for a path and, for a folder, its other entries.
func filesAt(path string) (files, others []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case isHidden(name):
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, filepath.Join(path, name))
		default:
			others = append(others, filepath.Join(path, name))
		}
	}
	return files, others, err
}

// isHidden is true of editors' locks and macOS's ._ companions.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") }
