package journal

import (
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// Capacity is how many actions are remembered.
const Capacity = 10_000

// Verb is a kind of action. Its values appear in logs, metrics and JSON output.
type Verb string

// The kinds of action.
const (
	Deleted          Verb = "deleted"
	ReferenceRemoved Verb = "reference-removed"
	FinalizerRemoved Verb = "finalizer-removed"
	Created          Verb = "created"
	// Updated is logged and counted, but is too common to be remembered.
	Updated Verb = "updated"
)

var actions = metrics.NewCounterVec(
	&metrics.CounterOpts{Name: "envtest_gc_actions_total", Help: "Deletions and changes that the sidecar has made."},
	[]string{"action"})

func init() {
	legacyregistry.MustRegister(actions)
}

// Action is one thing that the sidecar did.
type Action struct {
	At     time.Time
	Verb   Verb
	Object object.Ref
	// Finalizer is the one removed, for FinalizerRemoved.
	Finalizer string
	// Why is a clause, such as "its owner ConfigMap default/a was deleted".
	Why string
	// Advice is a sentence for someone who did not expect this.
	Advice string
	// Owner is the UID of the owner that Why names, if any.
	Owner types.UID
	// Suspicious marks a deletion for an owner that never existed.
	Suspicious bool
}

// Summary says what happened, without when or why.
func (a Action) Summary() string {
	switch a.Verb {
	case ReferenceRemoved:
		return a.Object.String() + " lost an owner reference"
	case FinalizerRemoved:
		return a.Object.String() + " lost finalizer " + object.Text(a.Finalizer)
	default:
		return a.Object.String() + " was " + string(a.Verb)
	}
}

// Journal is a bounded history. It is safe for concurrent use.
type Journal struct {
	log logr.Logger

	mu     sync.Mutex
	ring   []Action
	oldest int
	warned *lru.Cache // of owners' UIDs
	done   *lru.Cache // of effects
}

// effect identifies what an action achieves. Upstream often repeats a write
// before it has seen the first, and the second changes nothing.
type effect struct {
	object, owner types.UID
	verb          Verb
	finalizer     string
}

const rememberedEffects = 1000

// New returns an empty journal that logs actions at V(1) and warnings at V(0).
func New(log logr.Logger) *Journal {
	return &Journal{
		log:    log,
		warned: lru.New(Capacity),
		done:   lru.New(rememberedEffects),
	}
}

// record notes an action that has just succeeded.
func (j *Journal) record(a Action) {
	isNew, warn := j.store(a)
	if !isNew {
		return
	}
	actions.WithLabelValues(string(a.Verb)).Inc()
	if log := j.log.V(1); log.Enabled() {
		log.Info(a.Summary()+": "+a.Why, "action", string(a.Verb))
	}
	if warn {
		j.log.Info("Warning: " + a.Summary() + ": " + a.Why + ". " + a.Advice)
	}
}

// store asks for one warning for each owner that never existed.
func (j *Journal) store(a Action) (isNew, warn bool) {
	if a.Verb == Updated {
		return true, false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	achieved := effect{object: a.Object.UID, verb: a.Verb, finalizer: a.Finalizer}
	if a.Verb == ReferenceRemoved {
		achieved.owner = a.Owner
	}
	if _, repeated := j.done.Get(achieved); repeated {
		return false, false
	}
	j.done.Add(achieved, nil)
	a.At = time.Now()
	if len(j.ring) < Capacity {
		j.ring = append(j.ring, a)
	} else {
		j.ring[j.oldest] = a
		j.oldest = (j.oldest + 1) % Capacity
	}
	if _, warned := j.warned.Get(a.Owner); warned || !a.Suspicious {
		return true, false
	}
	j.warned.Add(a.Owner, nil)
	return true, true
}

// Actions returns the history, oldest first.
func (j *Journal) Actions() []Action {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Concat(j.ring[j.oldest:], j.ring[:j.oldest])
}
