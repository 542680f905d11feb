package wrap

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

const (
	// dirVariable tells the envtestgc library where to look for a port file.
	dirVariable  = "ENVTEST_GC_WRAP_DIR"
	settingsFile = "settings"
	standInFile  = "kube-apiserver" + process.ExecutableSuffix
)

// Folder holds a stand-in and its settings.
type Folder struct {
	dir      string
	settings settings
}

// settings are stored as gob, and an IDE may name a folder that an earlier release made.
type settings struct {
	Sidecar launcher.Options
	// APIServer is what TEST_ASSET_KUBE_APISERVER held before it named the stand-in.
	APIServer string
	Log       string
	// Standing is set when no wrap process is there to clean up.
	Standing bool
}

// NewTemporaryFolder makes a folder that lasts until r is closed. Its log stays.
func NewTemporaryFolder(r *process.Reaper, sidecar launcher.Options) (*Folder, error) {
	dir, err := r.TempDir("envtest-gc-wrap-")
	if err != nil {
		return nil, err
	}
	f := &Folder{dir: dir, settings: settings{Sidecar: sidecar, APIServer: APIServerOverride(), Log: dir + ".log"}}
	if err := f.create(); err != nil {
		return nil, err
	}
	// Made here and exclusively, since the temporary directory is open to everyone.
	log, err := os.OpenFile(f.settings.Log, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return f, log.Close()
}

// NewStandingFolder makes a folder in the user's cache, for variables that are set once in an
// IDE. The same settings give the same folder.
func NewStandingFolder(sidecar launcher.Options) (*Folder, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("cannot find a cache folder for the stand-in: %w", err)
	}
	f := &Folder{settings: settings{Sidecar: sidecar, APIServer: APIServerOverride(), Standing: true}}
	if f.dir, err = standingDir(filepath.Join(cache, "envtest-gc"), f.settings); err != nil {
		return nil, err
	}
	f.settings.Log = filepath.Join(f.dir, "actions.log")
	return f, f.create()
}

// standingDir returns the folder that has these settings, whatever its name, so that the variables
// in an IDE get the new binary after an upgrade. If there is none, it names a new one.
func standingDir(parent string, wanted settings) (string, error) {
	entries, _ := os.ReadDir(parent) // If that is more than its absence, the next write says so.
	for _, entry := range entries {
		if f, err := openFolder(filepath.Join(parent, entry.Name())); err == nil {
			if f.settings.Log = wanted.Log; reflect.DeepEqual(f.settings, wanted) {
				return f.dir, nil
			}
		}
	}
	identity := sha256.New()
	err := gob.NewEncoder(identity).Encode(wanted)
	return filepath.Join(parent, fmt.Sprintf("wrap-%x", identity.Sum(nil)[:4])), err
}

func (f *Folder) create() error {
	var encoded bytes.Buffer
	err := errors.Join(gob.NewEncoder(&encoded).Encode(f.settings), os.MkdirAll(f.dir, 0o700))
	if err == nil {
		err = os.WriteFile(filepath.Join(f.dir, settingsFile), encoded.Bytes(), 0o600)
	}
	if err == nil {
		err = f.placeStandIn()
	}
	if err != nil {
		return fmt.Errorf("cannot set up the stand-in for kube-apiserver: %w", err)
	}
	return nil
}

func (f *Folder) placeStandIn() error {
	// A standing folder needs a copy: "go run" deletes the binary when it ends.
	if f.settings.Standing || !process.CanSymlink {
		return assets.CopySelf(f.standIn())
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return os.Symlink(self, f.standIn())
}

func openFolder(dir string) (*Folder, error) {
	f := &Folder{dir: dir}
	encoded, err := os.ReadFile(filepath.Join(dir, settingsFile))
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&f.settings)
	}
	if err != nil {
		return nil, fmt.Errorf(`this binary is named kube-apiserver, but "envtest-gc wrap" did not put it in %q: run that command to get a stand-in`, dir)
	}
	return f, nil
}

// APIServerOverride returns the user's own TEST_ASSET_KUBE_APISERVER. It sees through an outer
// wrap, so that no server gets two sidecars.
func APIServerOverride() string {
	path := os.Getenv(assets.APIServer.Variable)
	if IsStandIn(path) {
		if outer, err := openFolder(filepath.Dir(path)); err == nil {
			return outer.settings.APIServer
		}
	}
	return path
}

// Variable is an environment variable.
type Variable struct{ Name, Value string }

// Variables returns what must be set for envtest to use the stand-in.
func (f *Folder) Variables() []Variable {
	return []Variable{{assets.APIServer.Variable, f.standIn()}, {dirVariable, f.dir}}
}

// LogPath returns the file that the sidecars write to.
func (f *Folder) LogPath() string { return f.settings.Log }

func (f *Folder) standIn() string { return filepath.Join(f.dir, standInFile) }

// portFile tells the envtestgc library that the server on a port has a sidecar to join.
func (f *Folder) portFile(port string) string { return filepath.Join(f.dir, "port-"+port) }

func (f *Folder) clientCAFile(port string) string {
	return filepath.Join(f.dir, "client-ca-"+port+".crt")
}
