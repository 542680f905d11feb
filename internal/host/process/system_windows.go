package process

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/windows"
)

const (
	// ExecutableSuffix ends the file name of a program.
	ExecutableSuffix = ".exe"
	// CanSymlink reports whether an ordinary user may make symbolic links.
	CanSymlink = false
	// CanSignal reports whether one process can ask another to end, and not only kill it.
	CanSignal = false
)

// Become runs the program at path in place of this one. Windows cannot replace a process, so the
// program is a child, and survives if this process is killed.
func Become(path string, args []string) error {
	cmd := exec.Command(path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return Run(cmd)
}

// PowerShell ends a quoted string at typographic quotes too.
var doubleQuotes = strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛")

// ExportLine returns the line that sets a variable in PowerShell.
func ExportLine(name, value string) string {
	return fmt.Sprintf("$env:%s = %s", name, quote(value))
}

// CommandLine returns the line that runs a command in PowerShell, where a quoted first word is
// only a string.
func CommandLine(words []string) string {
	if plainWord.MatchString(words[0]) {
		return joinWords(words)
	}
	return "& " + joinWords(words)
}

func quote(word string) string { return "'" + doubleQuotes.Replace(word) + "'" }

// argumentsOf splits the command line itself. That of a process that has gone is empty, and gopsutil
// hands it to CommandLineToArgvW, which then answers with this program's path.
func argumentsOf(pid int) ([]string, error) {
	line, err := handleOf(pid).CmdlineWithContext(ownProc)
	if err != nil {
		return nil, err
	}
	return windows.DecomposeCommandLine(line)
}

func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}

// sentToChildrenToo is always true, as every signal on Windows is an event of the whole console.
func sentToChildrenToo(os.Signal) bool { return true }
