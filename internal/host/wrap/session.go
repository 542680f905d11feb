package wrap

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/host/reaper"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

const (
	// dirVariable tells the envtestgc library where to look for a port file.
	dirVariable  = "ENVTEST_GC_WRAP_DIR"
	settingsFile = "settings"
	standInFile  = "kube-apiserver" + process.ExecutableSuffix
)

// Session is the folder of a stand-in, and the settings that it keeps there.
type Session struct {
	dir      string
	settings settings
}

type settings struct {
	Sidecar launcher.Options
	// APIServer is what TEST_ASSET_KUBE_APISERVER held before it named the stand-in.
	APIServer string
	Log       string
	// Standing is set when no wrap process is there to clean up.
	Standing bool
}

// NewSession makes a session that lasts until r is closed. Its log stays.
func NewSession(r *reaper.Reaper, sidecar launcher.Options) (*Session, error) {
	dir, err := r.TempDir("envtest-gc-wrap-")
	if err != nil {
		return nil, err
	}
	s := &Session{dir: dir, settings: settings{Sidecar: sidecar, APIServer: APIServerOverride(), Log: dir + ".log"}}
	if err := s.create(); err != nil {
		return nil, err
	}
	// Made here and exclusively, since its folder is open to everyone.
	log, err := os.OpenFile(s.settings.Log, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return s, log.Close()
}

// NewStandingSession makes a session in the user's cache, for variables that are set once in an
// IDE. The same settings give the same folder.
func NewStandingSession(sidecar launcher.Options) (*Session, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("cannot find a cache folder for the stand-in: %w", err)
	}
	s := &Session{settings: settings{Sidecar: sidecar, APIServer: APIServerOverride(), Standing: true}}
	identity := sha256.Sum256(fmt.Appendf(nil, "%v", s.settings))
	s.dir = filepath.Join(cache, "envtest-gc", fmt.Sprintf("wrap-%x", identity[:4]))
	s.settings.Log = filepath.Join(s.dir, "actions.log")
	return s, s.create()
}

func (s *Session) create() error {
	var encoded bytes.Buffer
	err := errors.Join(gob.NewEncoder(&encoded).Encode(s.settings), os.MkdirAll(s.dir, 0o700))
	if err == nil {
		err = os.WriteFile(filepath.Join(s.dir, settingsFile), encoded.Bytes(), 0o600)
	}
	if err == nil {
		err = s.placeStandIn()
	}
	if err != nil {
		return fmt.Errorf("cannot set up the stand-in for kube-apiserver: %w", err)
	}
	return nil
}

func (s *Session) placeStandIn() error {
	// A standing session needs a copy: "go run" deletes the binary when it ends.
	if s.settings.Standing || !process.CanSymlink {
		return assets.CopySelf(s.standIn())
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return os.Symlink(self, s.standIn())
}

func openSession(dir string) (*Session, error) {
	s := &Session{dir: dir}
	encoded, err := os.ReadFile(filepath.Join(dir, settingsFile))
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&s.settings)
	}
	if err != nil {
		return nil, fmt.Errorf(`this binary is named kube-apiserver, but "envtest-gc wrap" did not put it in %q: run that command to get a stand-in`, dir)
	}
	return s, nil
}

// APIServerOverride returns the user's own TEST_ASSET_KUBE_APISERVER. It sees through an outer
// wrap, so that no server gets two sidecars.
func APIServerOverride() string {
	path := os.Getenv(assets.APIServer.Variable)
	if IsStandIn(path) {
		if outer, err := openSession(filepath.Dir(path)); err == nil {
			return outer.settings.APIServer
		}
	}
	return path
}

// Variable is an environment variable.
type Variable struct{ Name, Value string }

// Variables returns what must be set for envtest to use the stand-in.
func (s *Session) Variables() []Variable {
	return []Variable{{assets.APIServer.Variable, s.standIn()}, {dirVariable, s.dir}}
}

// LogPath returns the file that the sidecars write to.
func (s *Session) LogPath() string { return s.settings.Log }

func (s *Session) standIn() string { return filepath.Join(s.dir, standInFile) }

// portFile tells the envtestgc library that the server on a port has a sidecar to join.
func (s *Session) portFile(port string) string { return filepath.Join(s.dir, "port-"+port) }

func (s *Session) clientCAFile(port string) string {
	return filepath.Join(s.dir, "client-ca-"+port+".crt")
}
