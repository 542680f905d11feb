package assets

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

const (
	executableMode fs.FileMode = 0o755
	ownerWrite     fs.FileMode = 0o200
)

// Install copies the running binary into dir, which must hold etcd and kube-apiserver, and
// returns the copy's path.
func Install(dir string) (string, error) {
	for _, binary := range []Binary{Etcd, APIServer} {
		if _, err := binary.in(dir); err != nil {
			return "", fmt.Errorf(`%w: name the folder that "setup-envtest use -p path" prints`, err)
		}
	}
	path := filepath.Join(dir, "envtest-gc"+process.ExecutableSuffix)
	if err := CopySelf(path); err != nil {
		return "", fmt.Errorf("cannot write %q (%w): make that possible, or leave envtest-gc on PATH instead", path, cause(err))
	}
	return path, nil
}

// CopySelf puts a copy of the running binary at path, unless one is there. Whoever runs path
// meanwhile gets the old file or the new one, never a part.
func CopySelf(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if _, found := executable(path); found {
		if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
			return nil
		}
	}

	dir := filepath.Dir(path)
	partial := filepath.Join(dir, ".envtest-gc-"+rand.Text())
	steps := []func() error{
		func() error { return os.WriteFile(partial, content, executableMode) },
		func() error { return os.Chmod(partial, executableMode) }, // Whatever the umask.
		func() error { return os.Rename(partial, path) },
	}
	for _, step := range steps {
		if err := whileWritable(dir, step); err != nil {
			_ = whileWritable(dir, func() error { return os.Remove(partial) })
			return err
		}
	}
	return nil
}

// whileWritable runs change, lifting for that long the write protection that setup-envtest puts
// on its folder. It tries again, since an install that runs beside this one may put it back.
func whileWritable(dir string, change func() error) error {
	const attempts = 10
	err := change()
	for i := 0; i < attempts && errors.Is(err, fs.ErrPermission); i++ {
		info, statErr := os.Stat(dir)
		if statErr != nil {
			return statErr
		}
		if info.Mode()&ownerWrite != 0 {
			err = change()
		} else if os.Chmod(dir, info.Mode()|ownerWrite) == nil {
			err = change()
			if restoreErr := os.Chmod(dir, info.Mode()); restoreErr != nil {
				return restoreErr
			}
		}
	}
	return err
}

// cause strips the operation and path from a file error, for a message that names the path itself.
func cause(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}
