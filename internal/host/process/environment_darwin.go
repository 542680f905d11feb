package process

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// environment does what gopsutil does on macOS from v4.26.9 on. Those versions need a newer
// golang.org/x/sys than Kubernetes is built with.
func (p Process) environment() []string {
	// The answer is the number of arguments, the executable's path, padding, the arguments and
	// the environment. Each string ends with NUL.
	const countSize = 4
	raw, err := unix.SysctlRaw("kern.procargs2", p.PID)
	if err != nil || len(raw) < countSize {
		return nil
	}
	_, afterPath, _ := strings.Cut(string(raw[countSize:]), "\x00")
	fields := strings.Split(strings.TrimLeft(afterPath, "\x00"), "\x00")
	return fields[min(int(binary.NativeEndian.Uint32(raw)), len(fields)):]
}
