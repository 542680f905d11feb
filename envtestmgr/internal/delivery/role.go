package delivery

// Role says what a handler's calls count as.
type Role int

const (
	// General is that of a handler that may write with any client, so each call is a step.
	General Role = iota
	// Enqueuer is that of a controller's. Its calls are nudges, or a stream of events that every predicate drops would starve Settle.
	Enqueuer
	// Probe is that of ours, which does nothing.
	Probe
)
