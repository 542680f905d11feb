// Package settling speeds up a suite that polls: each Eventually settles first,
// and so usually holds at its first look.
//
//	gomega.Default = settling.Gomega(gomega.Default, gc)
//
// That does not reach what [gomega.NewWithT] returns, which is a struct of
// Gomega's own. Wrap each of those, in a function that the tests call instead:
//
//	func newWithT(t testing.TB) Gomega { return settling.Gomega(NewWithT(t), gc) }
package settling

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// patience bounds a Settle, since a spec may be holding its reconciler on
// purpose. It is long enough for Settle to find a reconciler that never rests,
// and for the usual steps of one that limits itself to a run a second.
const patience = 5 * time.Second

// Gomega returns g with an Eventually that calls gc.Settle, and then polls as
// g's does, for its whole time-out. If Settle fails, or takes more than five
// seconds, the assertion goes on; should it then fail, its message has Settle's
// error too. Expect and Consistently are unchanged.
//
// A state that comes and goes has gone by the first look, so each failure names [Off].
//
// This Settle cuts short only the first 75 ms of a failing reconciler's back-off,
// or a first one of about a second that follows a conflict.
// If nothing was written since the last Settle, it leaves the managers' other
// goroutines to the poll, since to look at them takes milliseconds.
// An Eventually inside a polled function does not settle, since that would
// spend the outer one's time.
//
// If g came from an earlier call, gc takes the place of that call's sidecar.
func Gomega(g gomega.Gomega, gc *envtestgc.Sidecar) gomega.Gomega {
	if earlier, ok := g.(*settlingGomega); ok {
		g = earlier.Gomega
	}
	return &settlingGomega{g, gc}
}

// Off makes one Eventually poll at once, with no Settle, for a spec that must see
// a state come and go. An assertion that would not settle is returned as it is.
//
//	settling.Off(Eventually(phase)).Should(Equal("Pending"))
func Off(eventually types.AsyncAssertion) types.AsyncAssertion {
	if a, ok := eventually.(*assertion); ok {
		a.off = true
	}
	return eventually
}

const wayOut = "This Eventually settled first, and so missed any state that came and went. " +
	"To poll at once, write settling.Off(Eventually(...))."

type settlingGomega struct {
	gomega.Gomega
	gc *envtestgc.Sidecar
}

// Inner is how RegisterFailHandler and its like reach through gomega.Default.
func (g *settlingGomega) Inner() gomega.Gomega {
	if wrapper, ok := g.Gomega.(interface{ Inner() gomega.Gomega }); ok {
		return wrapper.Inner()
	}
	return g.Gomega
}

func (g *settlingGomega) Eventually(actualOrCtx any, args ...any) types.AsyncAssertion {
	return g.EventuallyWithOffset(0, actualOrCtx, args...)
}

func (g *settlingGomega) EventuallyWithOffset(offset int, actualOrCtx any, args ...any) types.AsyncAssertion {
	a := &assertion{
		AsyncAssertion: g.Gomega.EventuallyWithOffset(offset+ownFrames, actualOrCtx, args...),
		gc:             g.gc,
		ctx:            context.Background(),
		helper:         func() {},
	}
	if withT, ok := g.Inner().(*gomega.WithT); ok && withT.THelper != nil {
		a.helper = withT.THelper
	}
	for _, arg := range append([]any{actualOrCtx}, args...) {
		if ctx, ok := arg.(context.Context); ok {
			a.ctx = ctx
		}
	}
	return a
}

// ownFrames is how many of our calls stand between a spec and Gomega's Should.
const ownFrames = 1

// assertion repeats each method that returns one, so that a chain ends in our Should.
type assertion struct {
	types.AsyncAssertion
	gc     *envtestgc.Sidecar
	ctx    context.Context
	helper func() // testing.T's Helper
	off    bool
}

func (a *assertion) Should(matcher types.GomegaMatcher, description ...any) bool {
	a.helper()
	return a.AsyncAssertion.Should(matcher, a.settle(description)...)
}

func (a *assertion) ShouldNot(matcher types.GomegaMatcher, description ...any) bool {
	a.helper()
	return a.AsyncAssertion.ShouldNot(matcher, a.settle(description)...)
}

func (a *assertion) To(matcher types.GomegaMatcher, description ...any) bool {
	a.helper()
	return a.AsyncAssertion.Should(matcher, a.settle(description)...)
}

func (a *assertion) ToNot(matcher types.GomegaMatcher, description ...any) bool {
	a.helper()
	return a.AsyncAssertion.ShouldNot(matcher, a.settle(description)...)
}

func (a *assertion) NotTo(matcher types.GomegaMatcher, description ...any) bool {
	a.helper()
	return a.AsyncAssertion.ShouldNot(matcher, a.settle(description)...)
}

// settle returns the description, with what a failure must say of the Settle.
func (a *assertion) settle(description []any) []any {
	if a.off || isPolled() || isMisplacedMatcher(description) {
		return description
	}
	link, err := a.gc.Bridge()
	if errors.Is(err, envtestgc.ErrExistingCluster) {
		return description
	}
	var notes []string
	if err == nil {
		err = settleBeforePoll(a.ctx, link)
		notes = append(notes, wayOut)
	}
	if err != nil {
		notes = append(notes, "Before this, Settle failed: "+err.Error())
	}
	return []any{func() string { return describe(description) + strings.Join(notes, "\n") }}
}

func settleBeforePoll(ctx context.Context, link *bridge.Link) error {
	limit := patience
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4) // Most of that time is the assertion's.
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return link.Settle(ctx, bridge.Request{BeforePoll: true})
}

// isMisplacedMatcher reports Should(a, b), which Gomega refuses if it is shown b.
func isMisplacedMatcher(description []any) bool {
	if len(description) == 0 {
		return false
	}
	_, ok := description[0].(types.GomegaMatcher)
	return ok
}

// isPolled reports whether an Eventually or a Consistently is among the callers.
// Only the stack tells that from one of a parallel test.
func isPolled() bool {
	return stacks.Current().Calls("github.com/onsi/gomega/internal.(*AsyncAssertion).")
}

func describe(description []any) string {
	if len(description) == 0 {
		return ""
	}
	switch first := description[0].(type) {
	case func() string:
		return first() + "\n"
	case string:
		return fmt.Sprintf(first, description[1:]...) + "\n"
	}
	return fmt.Sprintln(description...)
}

func (a *assertion) with(inner types.AsyncAssertion) types.AsyncAssertion {
	a.AsyncAssertion = inner
	return a
}

func (a *assertion) WithContext(ctx context.Context) types.AsyncAssertion {
	if ctx != nil {
		a.ctx = ctx
	}
	return a.with(a.AsyncAssertion.WithContext(ctx))
}

func (a *assertion) WithOffset(offset int) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithOffset(offset + ownFrames))
}

func (a *assertion) WithTimeout(timeout time.Duration) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithTimeout(timeout))
}

func (a *assertion) Within(timeout time.Duration) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.Within(timeout))
}

func (a *assertion) WithPolling(interval time.Duration) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithPolling(interval))
}

func (a *assertion) ProbeEvery(interval time.Duration) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.ProbeEvery(interval))
}

func (a *assertion) WithArguments(args ...any) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithArguments(args...))
}

func (a *assertion) MustPassRepeatedly(count int) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.MustPassRepeatedly(count))
}
