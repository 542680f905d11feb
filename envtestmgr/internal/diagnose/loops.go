package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Honest work ends or moves on to other objects, and a loop does neither. They are
// told apart by counting, since honest steps may be as slow as they like.
const (
	// freshWrites is how many of an object's writes in one Settle count as progress.
	freshWrites = 32
	// loopWrites is how often an object must be written to be named.
	loopWrites = 64
	// minSpan is the least time over which writes that are noted together are taken to be spread.
	minSpan = 500 * time.Millisecond
	// A loop is reported once a Settle has lasted LoopPatience, the last stallPatience of it without progress.
	LoopPatience, stallPatience = 1450 * time.Millisecond, 700 * time.Millisecond
)

// Object names one that has been written.
type Object struct {
	Resource schema.GroupResource
	types.NamespacedName
}

// ObjectOf returns what w wrote.
func ObjectOf(w bridge.Write) Object {
	return Object{w.GroupResource(), w.Key()}
}

func (o Object) String() string {
	return o.Resource.String() + " " + Name(o.NamespacedName)
}

// Churn is how one object has been written.
type Churn struct {
	Object
	Writes        int
	version       string
	deletions     int
	first, latest time.Time
	ignored       bool
}

// Interval is about the time between its writes.
func (c Churn) Interval() time.Duration {
	return max(c.latest.Sub(c.first), minSpan) / time.Duration(c.Writes)
}

// Loops finds a loop in one Settle. It goes by the sidecar's history, which has the
// writes of every client, and those to kinds that no manager watches.
type Loops struct {
	extent          bridge.Extent
	sample          Sampler
	began, progress time.Time
	objects         map[Object]*Churn
}

// NewLoops begins to count.
func NewLoops(x bridge.Extent, sample Sampler) *Loops {
	return &Loops{extent: x, sample: sample, began: time.Now(), progress: time.Now(), objects: map[Object]*Churn{}}
}

// Note counts writes.
func (l *Loops) Note(writes []bridge.Write) {
	now := time.Now()
	for _, w := range writes {
		if w.IsEvent() || !l.extent.Covers(w.Namespace) {
			continue
		}
		c := cmp.Or(l.objects[ObjectOf(w)], &Churn{Object: ObjectOf(w), version: w.Version, first: now})
		l.objects[c.Object] = c
		if c.Writes, c.latest = c.Writes+1, now; c.Writes <= freshWrites && l.extent.Owns(w.Namespace) && !w.Routine() {
			l.progress = now
		}
		if w.Type == watch.Deleted {
			c.deletions++
		}
	}
}

// Rewritten returns the objects that have been written that often and still are, the busiest first.
func (l *Loops) Rewritten(times int) (hot []Churn) {
	for _, c := range l.objects {
		if c.Writes >= times && !c.ignored && time.Since(c.latest) < stallPatience {
			hot = append(hot, *c)
		}
	}
	slices.SortFunc(hot, func(a, b Churn) int { return cmp.Or(b.Writes-a.Writes, strings.Compare(a.String(), b.String())) })
	return hot
}

// Ignore takes an object for no sign of a loop.
func (l *Loops) Ignore(o Object) {
	l.objects[o] = &Churn{Object: o, Writes: freshWrites, ignored: true}
}

// Finding returns an error if restless items go round in a loop.
func (l *Loops) Finding(ctx context.Context, restless []Tally) error {
	if len(restless) == 0 || time.Since(l.began) < LoopPatience || time.Since(l.progress) < stallPatience {
		return nil
	}
	hot := l.Rewritten(loopWrites)
	if len(hot) == 0 {
		return nil
	}
	return Obstructed("a reconciler never comes to rest:%s%s", l.describe(ctx, hot), Busiest(restless))
}

func (l *Loops) describe(ctx context.Context, hot []Churn) string {
	lines := make([]string, min(len(hot), maxNamed))
	var sampling sync.WaitGroup
	for n, c := range hot[:len(lines)] {
		if c.deletions > 1 {
			lines[n] = fmt.Sprintf("\n%s keeps being created and deleted", c.Object)
			continue
		}
		sampling.Go(func() {
			lines[n] = fmt.Sprintf("\n%s keeps changing", c.Object)
			if fields := changingFields(ctx, l.sample, c); len(fields) > 0 {
				lines[n] += " in " + bridge.Printable(strings.Join(fields, ", "))
			}
		})
	}
	sampling.Wait()
	if more := len(hot) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("\nand %d more", more))
	}
	return strings.Join(lines, "")
}
