// Package rounds owns the order in which one Settle waits. It repeats rounds
// until one passes with no work, and knows what it waits for only as a [Participant].
//
// A round reads each participant's count of work, waits until each is idle, has the
// sidecar settle, has each catch up, and reads the counts again. The participants
// share no lock, so each is seen idle at an instant of its own. But none leaves
// idleness without counting. So if the counts are unchanged, each has stayed idle
// since its instant: all their writes came before the sidecar settled, and they
// have seen all of those and all of the sidecar's, and found nothing to do.
//
// Goroutines cannot count. They are looked at last, when all else is idle, and
// whatever could wake them afterwards is counted by another participant.
package rounds

import (
	"context"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Participant is one thing to wait for, for the length of one Settle. It must be comparable.
type Participant interface {
	// AwaitIdle returns after an instant at which it had no work in hand.
	AwaitIdle(context.Context) error
	// CatchUp returns once it has taken in each write of the history.
	CatchUp(context.Context, bridge.History) error
	// Work counts what it has done so far.
	Work() Work
	// Conclude ends a round. It may start work that it has held back.
	Conclude(Round) Verdict
}

// Work is a pair of counts that never fall.
type Work struct {
	// Steps may have written, and so call for another round.
	Steps uint64
	// Nudges wrote nothing themselves, but may have woken a goroutine that did.
	// They call for another round too, but a stream of them cannot starve a Settle.
	Nudges uint64
}

// Round is what participants are told at the end of one.
type Round struct {
	// Quiet is whether it passed with no work.
	Quiet bool
	// Writes are those of any client since the round before, in what the Settle covers.
	Writes []bridge.Write
}

// Verdict is a participant's view of a round. The zero value is "at rest".
type Verdict struct {
	// Again asks for another round, which is of no use before NotBefore.
	Again     bool
	NotBefore time.Time
	// Failure fails the Settle, if this round proves to be the last.
	Failure error
}

// Passive gives a participant the methods that it has no use for.
type Passive struct{}

// AwaitIdle returns at once.
func (Passive) AwaitIdle(context.Context) error { return nil }

// CatchUp returns at once.
func (Passive) CatchUp(context.Context, bridge.History) error { return nil }

// Work is none.
func (Passive) Work() Work { return Work{} }

// Conclude finds it at rest.
func (Passive) Conclude(Round) Verdict { return Verdict{} }
