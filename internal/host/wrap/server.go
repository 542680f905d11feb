package wrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// serverNews is what a stand-in has told its sidecar. Each message adds to the earlier ones.
type serverNews struct {
	// Stopping is set once the suite has asked the server to end.
	Stopping bool `json:",omitempty"`
	// Exit describes how the server ended.
	Exit string `json:",omitempty"`
	// Killed is set if a signal ended it that the stand-in had not passed on.
	Killed bool `json:",omitempty"`
}

// death returns the error to log once the stand-in has said all, or "" for an ordinary end.
func (n serverNews) death(wasReady bool) string {
	switch {
	case n.Killed:
		return fmt.Sprintf("kube-apiserver died (%s): something killed it, or memory ran out", n.Exit)
	case n.Stopping, n.Exit == "" && !process.CanSignal: // There envtest stops a server by killing it.
		return ""
	case n.Exit == "":
		return "kube-apiserver died: something killed it, or memory ran out"
	case wasReady: // envtest tries again with one that fails to start, since its port may be taken.
		return fmt.Sprintf("kube-apiserver died (%s): set KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT=true to see why", n.Exit)
	}
	return ""
}

// runServer runs the real server as a child, since only its parent can tell a stop from a death.
// It returns the server's result once the sidecar has ended too, so that the log is complete.
func (f *Folder) runServer(ctx context.Context, server *exec.Cmd, sidecar *process.Companion, c controlPlane, log *actionLog) error {
	signals := make(chan os.Signal, len(process.StopSignals()))
	signal.Notify(signals, process.StopSignals()...)
	defer signal.Stop(signals)
	// A sidecar that has gone needs no news.
	tell := func(news serverNews) { _ = json.NewEncoder(sidecar.Pipe).Encode(news) }

	server.Stdout, server.Stderr = os.Stdout, os.Stderr
	if err := server.Start(); err != nil {
		tell(serverNews{Stopping: true})
		return errors.Join(fmt.Errorf("cannot run %s: %w", server.Path, err), sidecar.Close())
	}
	serverEnded, sidecarEnded := make(chan error, 1), make(chan error, 1)
	go func() { serverEnded <- server.Wait() }()
	go func() { sidecarEnded <- sidecar.Wait() }()

	var result error
	passedOn := map[os.Signal]bool{}
	for serverEnded != nil || sidecarEnded != nil {
		select {
		case sig := <-signals:
			passedOn[sig] = true
			tell(serverNews{Stopping: true})
			_ = server.Process.Signal(sig) // It may have just exited.
		case err := <-serverEnded:
			serverEnded, result = nil, process.ResultOf(err)
			status, _ := server.ProcessState.Sys().(syscall.WaitStatus)
			tell(serverNews{Exit: server.ProcessState.String(), Killed: status.Signaled() && !passedOn[status.Signal()]})
			_ = sidecar.Pipe.Close()
		case <-sidecarEnded:
			sidecarEnded = nil
			// One that ends well, or has reported a failure, is off duty.
			if err := f.afterSidecar(ctx, c, log); err != nil {
				log.write(kindWarning, err.Error())
			}
		}
	}
	return result
}

func (f *Folder) afterSidecar(ctx context.Context, c controlPlane, log *actionLog) error {
	switch {
	case !exists(c.Duty):
		return nil
	case process.IsRunning(c.SuitePID):
		return f.fail(ctx, c, log, sidecarDied)
	}
	return f.cleanUp(ctx, c, true)
}
