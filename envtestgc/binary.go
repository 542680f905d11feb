package envtestgc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	binaryName     = "envtest-gc"
	binaryVariable = "TEST_ASSET_ENVTEST_GC"
)

func (s *settings) findBinary() (string, error) {
	// A path that was asked for must not give way to some other binary.
	explicit, source := s.binary, "WithBinary"
	if explicit == "" {
		explicit, source = os.Getenv(binaryVariable), binaryVariable
	}
	if explicit != "" {
		path, err := exec.LookPath(explicit)
		if err != nil {
			return "", fmt.Errorf("%s names %s, which is not a program that can run: point it at the envtest-gc binary", source, explicit)
		}
		return path, nil
	}

	folders := []string{os.Getenv("KUBEBUILDER_ASSETS"), s.env.BinaryAssetsDirectory, "/usr/local/kubebuilder/bin"}
	if server := s.env.ControlPlane.APIServer; server != nil && server.Path != "" {
		folders = append(folders, filepath.Dir(server.Path))
	}
	var searched []string
	for _, folder := range folders {
		absolute, err := filepath.Abs(folder)
		if folder == "" || err != nil || slices.Contains(searched, absolute) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(absolute, binaryName)); err == nil {
			return path, nil
		}
		searched = append(searched, absolute)
	}
	if path, err := exec.LookPath(binaryName); err == nil {
		return path, nil
	}
	return "", fmt.Errorf(`envtest-gc not found in %s or on PATH: run "envtest-gc install", or set %s`,
		strings.Join(searched, ", "), binaryVariable)
}
