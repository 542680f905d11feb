package bridge

import (
	"context"
	"errors"
)

// These are documented in envtestgc, which shows them to users.
var (
	ErrExistingCluster = errors.New("envtest-gc does not run against an existing cluster: poll for the result instead")
	ErrPaused          = errors.New("the sidecar is paused")
	ErrObstructed      = errors.New("cannot settle")
)

// ErrEmptied is the cause when a scope has lost objects to the reset of another.
var ErrEmptied = errors.New("the scope was emptied")

// codeHeader has a refusal's code.
const codeHeader = "Envtest-Gc-Code"

var errorsByCode = map[string]error{
	"paused":     ErrPaused,
	"obstructed": ErrObstructed,
	"emptied":    ErrEmptied,
	"timeout":    context.DeadlineExceeded,
}

// Refusal is an answer other than 200.
type Refusal struct {
	Status int
	// Code is for programs, and Message for people.
	Code, Message string
}

func (r Refusal) Error() string { return "envtest-gc: " + r.Message }

// Unwrap returns the error that the code stands for, or nil.
func (r Refusal) Unwrap() error { return errorsByCode[r.Code] }
