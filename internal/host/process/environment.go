//go:build !darwin

package process

func (p Process) environment() []string {
	variables, _ := handleOf(p.PID).EnvironWithContext(ownProc)
	return variables
}
