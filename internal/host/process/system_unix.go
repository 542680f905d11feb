//go:build unix

package process

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// ExecutableSuffix ends the file name of a program.
	ExecutableSuffix = ""
	// CanSymlink reports whether an ordinary user may make symbolic links.
	CanSymlink = true
	// CanSignal reports whether one process can ask another to end, and not only kill it.
	CanSignal = true
)

// Become turns this process into the program at path. It returns only on failure.
func Become(path string, args []string) error {
	err := unix.Exec(path, append([]string{path}, args...), os.Environ())
	return fmt.Errorf("cannot run %s: %w", path, err)
}

// ExportLine returns the line that sets a variable in the user's shell.
func ExportLine(name, value string) string {
	return "export " + name + "=" + quote(value)
}

// CommandLine returns the line that runs a command in the user's shell.
func CommandLine(words []string) string { return joinWords(words) }

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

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
