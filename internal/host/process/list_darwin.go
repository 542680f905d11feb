package process

import (
	"encoding/binary"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func allPIDs() ([]int, error) {
	infos, err := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Geteuid())
	pids := make([]int, len(infos))
	for i := range infos {
		pids[i] = int(infos[i].Proc.P_pid)
	}
	return pids, err
}

func inspect(pid int) (Process, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Process{}, false
	}
	// The answer is the number of arguments, the executable's path, padding, the arguments and
	// the environment. Each string ends with NUL.
	const countSize = 4
	raw, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(raw) < countSize {
		return Process{}, false
	}
	count := int(binary.NativeEndian.Uint32(raw))
	_, afterPath, _ := strings.Cut(string(raw[countSize:]), "\x00")
	fields := strings.Split(strings.TrimLeft(afterPath, "\x00"), "\x00")
	if count == 0 || count > len(fields) {
		return Process{}, false
	}
	return Process{PID: pid, Parent: int(info.Eproc.Ppid), Args: fields[:count], environment: fields[count:]}, true
}
