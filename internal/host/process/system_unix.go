//go:build unix

package process

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// ExecutableSuffix ends the file name of a program.
	ExecutableSuffix = ""
	// CanSymlink reports whether an ordinary user may make symbolic links.
	CanSymlink = true
)

// Become turns this process into the program at path, which keeps the given files open for as
// long as it runs. It returns only on failure.
func Become(path string, args []string, keepOpen ...*os.File) error {
	defer runtime.KeepAlive(keepOpen)
	for _, file := range keepOpen {
		if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFD, 0); err != nil {
			return fmt.Errorf("cannot hand a pipe to %s: %w", path, err)
		}
	}
	err := unix.Exec(path, append([]string{path}, args...), os.Environ())
	return fmt.Errorf("cannot run %s: %w", path, err)
}

// ExportLine returns the line that sets a variable in the user's shell.
func ExportLine(name, value string) string {
	return fmt.Sprintf("export %s='%s'", name, strings.ReplaceAll(value, "'", `'\''`))
}

func argumentsOf(pid int) ([]string, error) {
	return handleOf(pid).CmdlineSliceWithContext(ownProc)
}

func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}

// sentToChildrenToo reports whether sig probably came from the keyboard, in which case the
// terminal has sent it to the whole foreground process group.
func sentToChildrenToo(sig os.Signal) bool {
	if sig != syscall.SIGINT && sig != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = terminal.Close() }()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == syscall.Getpgrp()
}
