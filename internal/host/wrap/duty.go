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

// A sidecar that is killed along with its stand-in logs nothing. So each has a duty file, which
// holds its suite's name and which its arguments name, for as long as a failure would count.
// Whoever removes the file may report one.
const dutyPrefix = "duty-"

const sidecarDied = "a sidecar died while its server ran: if no crash is in the log, it was killed, perhaps for lack of memory"

// beginDuty returns a new duty file.
func (f *Folder) beginDuty(suite string) (string, error) {
	file, err := os.CreateTemp(f.dir, dutyPrefix)
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(suite)
	return file.Name(), errors.Join(err, file.Close())
}

// endDuty is true for one caller only.
func endDuty(duty string) bool { return os.Remove(duty) == nil }

// EndDuties logs an error for each sidecar that has gone before its server did. No later death
// counts, so that the clean-up can kill the rest.
func (f *Folder) EndDuties() error {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), dutyPrefix) {
			err = errors.Join(err, f.endAndLogIfDead(filepath.Join(f.dir, entry.Name())))
		}
	}
	return err
}

func (f *Folder) endAndLogIfDead(duty string) error {
	suite, err := os.ReadFile(duty)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Look first, since a sidecar that ends well removes the file before it exits.
	living, err := process.Find(func(p process.Process) bool { return slices.Contains(p.Args, duty) })
	if !endDuty(duty) || err != nil || len(living) > 0 {
		return err
	}
	log, err := openSuiteLog(f.settings.Log, string(suite))
	if err != nil {
		return err
	}
	defer log.close()
	log.write(kindError, sidecarDied)
	return nil
}
