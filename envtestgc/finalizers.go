package envtestgc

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
	// requeues are as of the scope's beginning, and once the reset has deleted anything, as of just before that.
	requeues requeues
	// unrelated are the timers that were set before the reset deleted anything.
	unrelated map[timer]bool
	// atWork names, for each object, who was at work on it when the last wait ended.
	atWork map[types.UID]string
}

type timer struct {
	controller string
	object     types.NamespacedName
}

func newFinalizerWait(r *reset) *finalizerWait {
	return &finalizerWait{reset: r, patience: finalizerPatience, requeues: r.scope.requeues}
}

// await returns when nothing is held, nobody is at work on what is, or patience
// has run out. Its first call comes before the reset has deleted anything.
func (w *finalizerWait) await(ctx context.Context) error {
	if w.unrelated != nil {
		return w.awaitHeld(ctx)
	}
	w.unrelated = map[timer]bool{}
	for _, d := range w.delayed() {
		w.unrelated[timer{d.Controller, d.Object}] = true
	}
	w.requeues.withBackoff = countRequeues().withBackoff
	err := w.awaitHeld(ctx)
	if len(w.atWork) == 0 {
		w.requeues = countRequeues()
	}
	return err
}

func (w *finalizerWait) awaitHeld(ctx context.Context) error {
	var before []held
	began := time.Now()
	progress, lastSeen, lastBackoff := began, began, time.Time{}
	for look := time.Duration(0); ; look = lookInterval {
		objects, err := ask[[]held](ctx, w.scope, "/held", url.Values{"steps": {w.name}, "grace": {look.String()}})
		if w.atWork = nil; err != nil || len(objects) == 0 {
			return err
		}
		now, count := time.Now(), countRequeues()
		if !slices.EqualFunc(before, objects, sameHeld) {
			before, progress, lastSeen = objects, now, now
		}
		if count.withBackoff > w.requeues.withBackoff {
			w.requeues.withBackoff, lastBackoff = count.withBackoff, now
		}

		plain, reconciling := plainWorkers()
		// A back-off doubles, so the next try comes within as long again as all before it took.
		backingOff := !lastBackoff.IsZero() && now.Sub(lastBackoff) <= lastBackoff.Sub(began)+lookInterval
		plainAtWork := plain && (reconciling || backingOff || count.afterDelay > w.requeues.afterDelay)
		followed, polling := w.hurryFollowed(objects, plainAtWork)
		if plainAtWork || polling {
			lastSeen = now
		}
		grace := unseenGrace
		if followed && !plain {
			grace = 0
		}
		deadline, _ := ctx.Deadline()
		patience := min(w.patience, deadline.Sub(progress)/2) // The rest is for the steps that follow.
		switch {
		case w.reach(objects): // Its reconcilers have not been waited for yet.
		case !plainAtWork && !polling && now.Sub(lastSeen) >= grace:
			return nil
		case now.Sub(progress) >= patience:
			w.patience = min(w.patience, lastChance)
			return nil
		}
		if err := w.settle(ctx); err != nil {
			return err
		}
	}
}

func (w *finalizerWait) delayed() []bridge.Delayed {
	if managers := w.scope.sidecar.link.Managers(); managers != nil {
		return managers.Delayed(w.extent)
	}
	return nil
}

// hurryFollowed notes who is at work on each object, and fires the timers of those
// that poll. It reports whether envtestmgr follows any manager, and whether one polls.
func (w *finalizerWait) hurryFollowed(objects []held, plainAtWork bool) (followed, polling bool) {
	w.atWork = map[types.UID]string{}
	byKey := map[types.NamespacedName][]types.UID{}
	for _, o := range objects {
		// A controller may finalize an object under its owner's name.
		for _, name := range append([]string{o.Name}, o.Owners...) {
			key := types.NamespacedName{Namespace: o.Namespace, Name: name}
			byKey[key] = append(byKey[key], o.UID)
		}
		if plainAtWork {
			w.atWork[o.UID] = "a controller of a manager that is not envtestmgr's"
		}
	}
	for _, d := range w.delayed() {
		uids := byKey[d.Object]
		// Or under any other, which shows only in that its timer is new.
		if len(uids) == 0 && !w.unrelated[timer{d.Controller, d.Object}] && time.Until(d.Due) < w.patience {
			for _, o := range objects {
				uids = append(uids, o.UID)
			}
			polling = polling || d.Fire != nil
		} else if len(uids) > 0 && d.Fire != nil { // Settle has given a back-off its due.
			polling = true
			d.Fire()
		}
		for _, uid := range uids {
			w.atWork[uid] = fmt.Sprintf("controller %q", d.Controller)
		}
	}
	managers := w.scope.sidecar.link.Managers()
	return managers != nil && managers.Running(), polling
}

// report warns of the finalizers that were stripped from under a controller.
func (w *finalizerWait) report(stripped []held) {
	for _, o := range stripped {
		if controller := w.atWork[o.UID]; controller != "" {
			finalizers := strconv.Quote(strings.Join(o.Finalizers, ", "))
			w.scope.sidecar.link.Warn(fmt.Sprintf("Reset stripped the finalizer %s from %s while %s was still at work, so its clean-up may not have run: "+
				"let the finalizer finish before the reset, or remove it in the test", finalizers, describe(o.Kind, o.Namespace, o.Name), controller))
		}
	}
}
