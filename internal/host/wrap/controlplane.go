package wrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// controlPlane is what a stand-in and its sidecar both know, so that either can end it all.
type controlPlane struct {
	Port, CertDir string
	Duty          string
	// SuitePID is the process that started the stand-in.
	SuitePID int
	// Etcd is the zero Process unless that process started it too.
	Etcd process.Process
}

// fail ends a suite whose control plane has lost a part. Left alone it would wait out each of its
// time-outs, or pass with no collector.
func (f *Folder) fail(ctx context.Context, c controlPlane, log *actionLog, cause string) error {
	if !endDuty(c.Duty) {
		return f.cleanUp(ctx, c, false)
	}
	log.write(kindError, cause)
	if f.settings.Standing {
		tellSuite(c.SuitePID, fmt.Sprintf("envtest-gc: error: %s; the log is in %s", oneField(cause), oneField(f.settings.Log)))
	}
	process.Terminate(c.SuitePID)
	return f.cleanUp(ctx, c, true)
}

// tellSuite writes to a suite's standard error, where the system offers a way. envtest discards
// ours, and with no wrap process nobody reads the log.
func tellSuite(pid int, line string) {
	if stderr, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", pid), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = fmt.Fprintln(stderr, line) // The log has it too.
		_ = stderr.Close()
	}
}

// cleanUp kills the server, which outlives a stand-in that is killed. If the suite is not there to
// stop its etcd and remove its folders, it does that too.
func (f *Folder) cleanUp(ctx context.Context, c controlPlane, suiteGone bool) error {
	caFile := f.clientCAFile(c.Port)
	paths := []string{caFile, f.portFile(c.Port)}
	if suiteGone {
		paths = append(paths, process.EnvtestFolders(c.CertDir, c.Etcd.Flag("data-dir"))...)
	}
	return process.Reap(ctx, func(p process.Process) bool {
		return p.Flag("client-ca-file") == caFile || suiteGone && slices.Equal(p.Args, c.Etcd.Args)
	}, paths...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}
