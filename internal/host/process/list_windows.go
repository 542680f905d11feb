package process

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

func allPIDs() ([]int, error) {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = windows.CloseHandle(snapshot) }()

	var pids []int
	entry := windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err := windows.Process32First(snapshot, &entry); err == nil; err = windows.Process32Next(snapshot, &entry) {
		pids = append(pids, int(entry.ProcessID))
	}
	return pids, nil
}

// basicInformation is windows.PROCESS_BASIC_INFORMATION without a Go pointer, which must not
// hold an address in another process.
type basicInformation struct {
	_       uintptr
	peb     uintptr
	_, _, _ uintptr
	parent  uintptr
}

// inspect reads the process's parameter block, since Windows has no call that gives another
// process's environment.
func inspect(pid int) (Process, bool) {
	const access = windows.PROCESS_QUERY_LIMITED_INFORMATION | windows.PROCESS_VM_READ | windows.SYNCHRONIZE
	handle, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return Process{}, false
	}
	defer func() { _ = windows.CloseHandle(handle) }()
	if event, err := windows.WaitForSingleObject(handle, 0); err != nil || event == windows.WAIT_OBJECT_0 {
		return Process{}, false
	}
	var info basicInformation
	err = windows.NtQueryInformationProcess(handle, windows.ProcessBasicInformation,
		unsafe.Pointer(&info), uint32(unsafe.Sizeof(info)), nil)
	if err != nil {
		return Process{}, false
	}

	var layout windows.RTL_USER_PROCESS_PARAMETERS
	m := memory(handle)
	parameters := m.word(info.peb + unsafe.Offsetof(windows.PEB{}.ProcessParameters))
	commandLine := parameters + unsafe.Offsetof(layout.CommandLine)
	args, err := windows.DecomposeCommandLine(m.text(
		m.word(commandLine+unsafe.Offsetof(layout.CommandLine.Buffer)),
		uintptr(binary.NativeEndian.Uint16(m.read(commandLine, unsafe.Sizeof(layout.CommandLine.Length))))))
	environment := m.text(
		m.word(parameters+unsafe.Offsetof(layout.Environment)),
		m.word(parameters+unsafe.Offsetof(layout.EnvironmentSize)))

	p := Process{PID: pid, Parent: int(info.parent), Args: args, environment: strings.Split(environment, "\x00")}
	return p, err == nil && len(args) > 0
}

// memory is the memory of another 64-bit process. What cannot be read comes back as zeros.
type memory windows.Handle

func (m memory) read(address, size uintptr) []byte {
	buffer := make([]byte, size)
	_ = windows.ReadProcessMemory(windows.Handle(m), address, unsafe.SliceData(buffer), size, nil)
	return buffer
}

func (m memory) word(address uintptr) uintptr {
	return uintptr(binary.NativeEndian.Uint64(m.read(address, unsafe.Sizeof(address))))
}

func (m memory) text(address, size uintptr) string {
	const limit = 1 << 24 // A process may write anything over its own parameters.
	raw := m.read(address, min(size, limit))
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = binary.NativeEndian.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(units))
}
