package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

func allPIDs() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func inspect(pid int) (Process, bool) {
	// A file that cannot be read counts as empty: the process has gone, or is someone else's.
	read := func(name string) []byte {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		return content
	}
	args, stat := read("cmdline"), read("stat")
	p := Process{PID: pid, Args: splitAtNUL(args), environment: splitAtNUL(read("environ"))}

	// The state and the parent follow the name, which may itself hold spaces and brackets.
	var state string
	_, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &p.Parent)
	return p, err == nil && len(args) > 0
}

func splitAtNUL(list []byte) []string {
	return strings.Split(strings.TrimSuffix(string(list), "\x00"), "\x00")
}
