package process

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// ReaperCommand is the hidden command that must call ServeReaper, with its argument.
const ReaperCommand = "internal-reaper"

const killTimeout = 10 * time.Second

// Reaper is a process that cleans up after this one, even if this one is killed. envtest puts etcd
// and kube-apiserver in process groups of their own and gives them no pipe to their parent, so they
// are known by a variable that every descendant inherits.
type Reaper struct {
	companion *Companion
	mark      string
}

// StartReaper starts a reaper for every process that this one starts from now on, and their
// descendants.
func StartReaper() (*Reaper, error) {
	// The name is unique, not the value, so that one reaper's mark does not replace another's.
	mark := "ENVTEST_GC_OWNED_" + rand.Text()
	companion, err := StartCompanion(os.Stderr, ReaperCommand, mark)
	if err != nil {
		return nil, err
	}
	r := &Reaper{companion: companion, mark: mark}
	if err := os.Setenv(mark, "1"); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// RemoveLater has the reaper remove a file or folder once the processes have gone.
func (r *Reaper) RemoveLater(path string) error {
	// As bytes, because a JSON string would not keep a name that is not UTF-8.
	return json.NewEncoder(r.companion.Pipe).Encode([]byte(path))
}

// TempDir makes a private folder that the reaper removes, and returns its absolute path.
func (r *Reaper) TempDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp("", prefix)
	if err != nil {
		return "", fmt.Errorf("cannot make a temporary folder: %w", err)
	}
	if err := r.RemoveLater(dir); err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}

// Close cleans up now, and returns when that is done.
func (r *Reaper) Close() error {
	if err := r.companion.Close(); err != nil {
		return fmt.Errorf("the clean-up did not finish: %w", err)
	}
	return os.Unsetenv(r.mark)
}

// ServeReaper is the reaper's side: it waits for the end of in, then cleans up.
func ServeReaper(ctx context.Context, mark string, in io.Reader) error {
	var paths []string
	for decoder := json.NewDecoder(in); ; {
		var path []byte
		if decoder.Decode(&path) != nil {
			break
		}
		paths = append(paths, string(path))
	}
	return Reap(ctx, func(p Process) bool { return p.StartedWith(mark + "=1") }, paths...)
}

// Reap kills the processes that match, then removes the given paths and the temporary folders
// that envtest made for those processes. It does not ask them to stop: their data is about to be
// removed, and kube-apiserver would wait up to a minute for its clients.
func Reap(ctx context.Context, match func(Process) bool, paths ...string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	killed, err := KillAll(ctx, match)
	for _, p := range killed {
		paths = append(paths, EnvtestFolders(p.Flag("data-dir"), p.Flag("cert-dir"))...)
	}
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// EnvtestFolders returns those of the folders that envtest made, and removes when it stops.
func EnvtestFolders(folders ...string) (made []string) {
	for _, dir := range folders {
		if filepath.IsAbs(dir) && strings.HasPrefix(filepath.Base(dir), "k8s_test_framework_") {
			made = append(made, dir)
		}
	}
	return made
}
