package reset

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

const (
	// finalizerPatience is how long a controller that is at work may go without
	// removing a finalizer. Once that has run out, it gets lastChance after each further step.
	finalizerPatience, lastChance = 10 * time.Second, 2 * time.Second
	// unseenGrace is the same for a controller that may be at work unseen, such as in another process.
	unseenGrace = 500 * time.Millisecond
	// lookInterval is how often controllers are looked at, and their polls brought forward.
	lookInterval = 25 * time.Millisecond
)

// held is a terminating object of a scope, with the finalizers that a reconciler may remove.
type held struct {
	Kind, Namespace, Name string
	UID                   types.UID
	Finalizers, Owners    []string
}

func sameHeld(a, b held) bool {
	return a.UID == b.UID && len(a.Finalizers) == len(b.Finalizers)
}

// finalizerWait decides for one reset how long finalizers are waited for.
type finalizerWait struct {
	*reset
	patience time.Duration
	plain    plainWork
	followed followedWork
	// cutShort names, for each object, who was still at work when a wait for it ended.
	cutShort map[types.UID]string
}

func newFinalizerWait(r *reset) *finalizerWait {
	return &finalizerWait{
		reset: r, patience: finalizerPatience, cutShort: map[types.UID]string{},
		plain: plainWork{before: r.scope.requeues}, followed: followedWork{link: r.scope.link},
	}
}

// await settles, and returns when nothing is held, nobody is at work on what is,
// or patience has run out. Its first call comes before the reset has deleted anything.
func (w *finalizerWait) await(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var settling <-chan error // not nil while a reconcile holds it up
	var before []held
	progress, lastSeen := time.Now(), time.Now()
	for grace := time.Duration(0); ; grace = lookInterval {
		if settling == nil {
			settling = w.startSettling(ctx)
		}
		select {
		case err := <-settling:
			if settling = nil; err != nil {
				return err
			}
		case <-time.After(4 * lookInterval): // It may be waiting for a Pod that only the next call ends.
		}
		objects, err := bridge.Ask[[]held](ctx, w.scope.link, w.extent, "/held", url.Values{"steps": {w.name}, "grace": {grace.String()}})
		if err != nil {
			return err
		}
		now, changed := time.Now(), !slices.EqualFunc(before, objects, sameHeld)
		if changed || len(objects) == 0 {
			before, progress, lastSeen = objects, now, now
		}
		atWork, polling := w.followed.hurry(w.extent, objects, w.patience)
		if len(objects) == 0 {
			if settling == nil && !changed { // What follows from the last finalizer has been settled too.
				w.plain.nothingHeld()
				return nil
			}
			continue
		}

		plainExist, plainAtWork := w.plain.look(now)
		busy := settling != nil || polling || plainAtWork || w.reach(objects)
		if busy {
			lastSeen = now
		}
		deadline, _ := ctx.Deadline()
		switch {
		case !busy && (now.Sub(lastSeen) >= unseenGrace || !plainExist && w.followed.running()):
		case now.Sub(progress) >= min(w.patience, deadline.Sub(progress)/2): // The rest is for the steps that follow.
			w.patience, w.stuck = min(w.patience, lastChance), settling != nil
		default:
			continue
		}
		for _, o := range objects {
			if controller, named := atWork[o.UID]; named {
				w.cutShort[o.UID] = fmt.Sprintf("controller %q was still at work on it", controller)
			} else if settling != nil {
				w.cutShort[o.UID] = "a controller had not come to rest"
			} else if plainAtWork {
				w.cutShort[o.UID] = "a controller of a manager that is not envtestmgr's may have been at work on it"
			}
		}
		return nil
	}
}

// report warns of the finalizers that were stripped from under a controller.
func (w *finalizerWait) report(stripped []held) {
	for _, o := range stripped {
		if who := w.cutShort[o.UID]; who != "" {
			finalizers := strconv.Quote(strings.Join(o.Finalizers, ", "))
			w.scope.link.Warn(fmt.Sprintf("Reset stripped the finalizer %s from %s while %s, so its clean-up may not have run: "+
				"let the finalizer finish before the reset, or remove it in the test", finalizers, bridge.Describe(o.Kind, o.Namespace, o.Name), who))
		}
	}
}
