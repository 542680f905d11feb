package assets

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// DirVariable names envtest's folder of binaries.
const DirVariable = "KUBEBUILDER_ASSETS"

// defaultDir is a variable for the tests' sake.
var defaultDir = "/usr/local/kubebuilder/bin"

// Binary is one of envtest's programs.
type Binary struct {
	Name string
	// Variable is the environment variable that holds its path.
	Variable string
}

// The programs of a control plane.
var (
	Etcd      = Binary{Name: "etcd", Variable: "TEST_ASSET_ETCD"}
	APIServer = Binary{Name: "kube-apiserver", Variable: "TEST_ASSET_KUBE_APISERVER"}
)

// Find returns the binary's absolute path, in envtest's order: override, which is the value of
// b.Variable; $KUBEBUILDER_ASSETS; likelyDir; /usr/local/kubebuilder/bin. As in envtest, a variable
// that is set decides. likelyDir is a guess at the suite's own folder, and counts if it has the binary.
func (b Binary) Find(override, likelyDir string) (string, error) {
	if override != "" {
		path, found := executable(override)
		if !found {
			return "", fmt.Errorf("%s is %q, which is not a program: correct it or unset it", b.Variable, override)
		}
		return path, nil
	}
	chosenDir := os.Getenv(DirVariable)
	path, err := b.in(cmp.Or(chosenDir, likelyDir, defaultDir))
	if wrongGuess := err; wrongGuess != nil && chosenDir == "" && likelyDir != "" {
		if path, err = b.in(defaultDir); err != nil {
			err = fmt.Errorf("%w, and %w", wrongGuess, err)
		}
	}
	if err != nil {
		return "", fmt.Errorf(`%w: set %s to the folder that "setup-envtest use -p path" prints`, err, DirVariable)
	}
	return path, nil
}

func (b Binary) in(dir string) (string, error) {
	if _, err := os.Stat(dir); err != nil {
		return "", fmt.Errorf("cannot open the folder %q (%w)", dir, cause(err))
	}
	// Not filepath.Join, which drops a leading "." and would send the search to PATH.
	path, found := executable(dir + string(filepath.Separator) + b.Name)
	if !found {
		return "", fmt.Errorf("there is no executable %s in %q", b.Name, dir)
	}
	return path, nil
}

func executable(name string) (string, bool) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	return path, err == nil
}
