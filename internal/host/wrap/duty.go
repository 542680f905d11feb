package wrap

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// A sidecar that is killed logs nothing. So each has a duty file, which holds its suite's name and
// which its arguments name, for as long as its server runs.
const dutyPrefix = "duty-"

// beginDuty returns a new duty file, or "" if no wrap process will look for it.
func (f *Folder) beginDuty(suite string) (string, error) {
	if f.settings.Standing {
		return "", nil
	}
	file, err := os.CreateTemp(f.dir, dutyPrefix)
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(suite)
	return file.Name(), errors.Join(err, file.Close())
}

func endDuty(duty string) error { return os.RemoveAll(duty) }

// LogDeaths logs an error for each sidecar that has gone before its server did.
func (f *Folder) LogDeaths() error {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), dutyPrefix) {
			err = errors.Join(err, f.logIfDead(filepath.Join(f.dir, entry.Name())))
		}
	}
	return err
}

func (f *Folder) logIfDead(duty string) error {
	living, err := process.Find(func(p process.Process) bool { return slices.Contains(p.Args, duty) })
	if err != nil || len(living) > 0 {
		return err
	}
	// Read second, since a sidecar that ends well removes the file first.
	suite, err := os.ReadFile(duty)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	log, err := openSuiteLog(f.settings.Log, string(suite))
	if err != nil {
		return err
	}
	defer log.close()
	log.write(kindError, "a sidecar died while its server ran: if no crash is in the log, it was killed, perhaps for lack of memory")
	return nil
}
