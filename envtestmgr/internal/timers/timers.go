// Package timers owns the judgement of short timers. A Settle fires each one early, and
// looks at what follows: a step, a poll, a wait for the clock, a heartbeat or a loop.
// It has no lock and no clock. The queues ask it under theirs, and do the firing.
package timers

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
)

const (
	// Short is the longest timer that would fire among a test's assertions.
	Short = time.Second
	// One below tiny means "at once": nobody polls or beats like that on purpose.
	tiny = 10 * time.Millisecond

	// Steps that only rewrite the same objects are a heartbeat after heartbeatSteps, or after waits for the
	// clock of heartbeatPatience in all. It takes only quickBeats if they change nothing but times, or if an
	// earlier Settle has found it out. With a tiny timer they are a loop after loopSteps.
	heartbeatSteps, quickBeats, loopSteps = 50, 2, 100
	heartbeatPatience                     = 6 * time.Second
	// A reconciler that writes nothing is a poll after variedFirings with delays that vary, or
	// after blindFirings that may have been steps in memory.
	variedFirings, blindFirings = 4, 20
)

// Timer is an item's short timer, as it stands after a quiet round.
type Timer struct {
	diagnose.Item
	Object types.NamespacedName
	Length time.Duration
	End    time.Time
	// Events counts what handlers have added of the item.
	Events int
	// Writes counts the item's reconciles that wrote through the manager, and AllWrites those of all items.
	Writes, AllWrites int
	// Naps counts the times that slow goroutines have ended.
	Naps int
}

// Rhythm is what earlier Settles have learned of an item. It holds until the item's next event.
type Rhythm struct {
	events          int
	poll, heartbeat bool
}

// Record is what one Settle has seen of an item's timers.
type Record struct {
	// These are as of the last firing.
	fired  time.Time
	last   Timer
	writes tally
	waited bool

	waitUntil time.Time // zero unless it is not to be fired early
	// These count what has come in a row.
	steps, beats, varied, blind int
	waits                       time.Duration
	idleSince                   time.Time

	events           int // as of the last verdict on whether it polls
	polls, heartbeat bool
	lastBeat         tally // as of the verdict that it is a heartbeat
	loop             error
}

// Decision is what to do with a timer. The zero value is to leave it set.
type Decision struct {
	Fire bool
	// WaitUntil is when to ask again.
	WaitUntil time.Time
	Loop      error
}

// Judge decides for one Settle.
type Judge struct {
	Writes
	Polls *Polls
	Began time.Time
}

// Decide must be obeyed, since it takes a firing as done.
func (j *Judge) Decide(t Timer, r *Record, rhythm *Rhythm, now time.Time) Decision {
	if rhythm.events != t.Events {
		*rhythm = Rhythm{events: t.Events}
	}
	writes := j.tally(t.Object)
	if wasHeartbeat := r.heartbeat; !j.goesOn(t, r, rhythm, writes, now) {
		if !wasHeartbeat {
			r.lastBeat = writes
		}
		if !r.hasNews(t, writes) {
			return Decision{Loop: r.loop}
		}
		r.heartbeat, r.beats, r.steps = false, 0, r.steps+1
	}
	if now.Before(r.waitUntil) {
		return Decision{WaitUntil: r.waitUntil}
	}
	if r.waited = !r.waitUntil.IsZero(); r.waited {
		r.waits += now.Sub(r.fired)
	}
	r.fired, r.last, r.writes, r.waitUntil = now, t, writes, time.Time{}
	return Decision{Fire: true}
}

// hasNews reports whether a poll or a heartbeat has yet to see something that came after its last run. One that
// changes more than times heeds only objects that are written for the first time, or two would keep each other going.
func (r *Record) hasNews(t Timer, writes tally) bool {
	if !r.heartbeat {
		return r.polls && t.Naps != r.last.Naps
	}
	return t.Naps != r.last.Naps || writes.firsts != r.lastBeat.firsts ||
		r.beats > 0 && r.steps < heartbeatSteps && writes.changes != r.lastBeat.changes
}

// goesOn reports whether the timer is to be fired again. If not at once, it sets waitUntil.
func (j *Judge) goesOn(t Timer, r *Record, rhythm *Rhythm, writes tally, now time.Time) bool {
	// A beat is the item's if it is to its object, or to any while the item was the one that wrote.
	beat := writes.beats != r.writes.beats || writes.allBeats != r.writes.allBeats && t.Writes != r.last.Writes && t.Length >= r.last.Length
	switch {
	case r.heartbeat || r.loop != nil:
		return false
	case r.fired.IsZero() || !r.waitUntil.IsZero():
		return true
	case writes.changes != r.writes.changes || beat && t.Length < tiny:
		r.beats, r.varied, r.blind, r.idleSince, r.polls, rhythm.poll = 0, 0, 0, time.Time{}, false, false
		return j.goesOnAfterWrites(t, r, rhythm, writes, now)
	case beat:
		r.beats++
		r.heartbeat = r.beats >= quickBeats || r.waited
		return !r.heartbeat
	}
	if !r.polls || t.Events != r.events {
		r.events = t.Events
		r.polls = rhythm.poll || !j.goesOnAfterNoWrite(t, r, rhythm)
	}
	return !r.polls
}

// goesOnAfterWrites is for an item that has taken a step, or that may be polling for another's.
func (j *Judge) goesOnAfterWrites(t Timer, r *Record, rhythm *Rhythm, writes tally, now time.Time) bool {
	wrote := t.Writes != r.last.Writes
	switch {
	case !wrote && t.AllWrites != r.last.AllWrites: // It was another's.
		return true
	case writes.firstsNear != r.writes.firstsNear || wrote && writes.firsts != r.writes.firsts:
		r.steps, r.waits = 0, 0
		return true
	}
	r.steps++
	switch {
	case t.Length < tiny && r.steps >= loopSteps && now.Sub(j.Began) >= diagnose.LoopPatience:
		r.loop = fmt.Errorf("%s never comes to rest: it has written the same objects %d times, and asks to run again in %s", t.Item, r.steps, t.Length)
	case t.Length < tiny:
	case r.steps >= heartbeatSteps || r.waits >= heartbeatPatience || r.steps >= quickBeats && rhythm.heartbeat:
		r.heartbeat, rhythm.heartbeat = true, wrote
	}
	return !r.heartbeat && r.loop == nil
}

// goesOnAfterNoWrite tells a poll from a reconciler that waits for the clock.
func (j *Judge) goesOnAfterNoWrite(t Timer, r *Record, rhythm *Rhythm) bool {
	if r.idleSince.IsZero() {
		r.idleSince = r.fired
	}
	kind := pollKind{t.Controller, t.Length}
	switch {
	case t.Events != r.last.Events || t.Length == r.last.Length && t.Length < tiny:
		if r.blind++; r.blind < blindFirings {
			return true
		}
	case t.Length < r.last.Length: // It asks for what is left of a time.
		r.varied++
		r.waitUntil = t.End
		return true
	case t.Length > r.last.Length:
		if r.varied++; r.varied < variedFirings {
			return true
		}
		kind.delay = 0
	}
	// Only time tells whether one that asks for the same delay is counting on the clock.
	if end := r.idleSince.Add(Short); r.fired.Before(end) && !j.Polls.has(kind) {
		r.waitUntil = end
		return true
	}
	j.Polls.add(kind)
	rhythm.poll = r.blind+r.varied > 0 // The others are known as quickly each time.
	return false
}

// Polls are the controllers that have been seen to ask for one delay for a whole second, and write
// nothing. The managers of a sidecar share them, so that a suite waits for that once.
type Polls struct {
	known sync.Map
}

type pollKind struct {
	controller string
	delay      time.Duration // 0 if it varies
}

func (p *Polls) add(kind pollKind) { p.known.Store(kind, true) }

func (p *Polls) has(kind pollKind) bool {
	_, has := p.known.Load(kind)
	return has
}
