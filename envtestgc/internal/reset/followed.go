package reset

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// followedWork tells, during one reset, which objects the managers of envtestmgr are at work on.
type followedWork struct {
	link *bridge.Link
	// unrelated are the items that waited at the first look, before the reset had deleted anything.
	unrelated map[item]bool
}

type item struct {
	controller string
	object     types.NamespacedName
}

func (f *followedWork) running() bool {
	managers := f.link.Managers()
	return managers != nil && managers.Running()
}

// hurry names the controller that is at work on each object, fires the timers
// of those that poll, and reports whether any does, or will within patience.
func (f *followedWork) hurry(x bridge.Extent, objects []held, patience time.Duration) (atWork map[types.UID]string, polling bool) {
	var delayed []bridge.Delayed
	if managers := f.link.Managers(); managers != nil {
		delayed = managers.Delayed(x)
	}
	if f.unrelated == nil {
		f.unrelated = map[item]bool{}
		for _, d := range delayed {
			f.unrelated[item{d.Controller, d.Object}] = true
		}
	}
	var all []types.UID
	byKey := map[types.NamespacedName][]types.UID{}
	for _, o := range objects {
		all = append(all, o.UID)
		// A controller may finalize an object under its owner's name.
		for _, name := range append([]string{o.Name}, o.Owners...) {
			key := types.NamespacedName{Namespace: o.Namespace, Name: name}
			byKey[key] = append(byKey[key], o.UID)
		}
	}
	atWork = map[types.UID]string{}
	for _, d := range delayed {
		uids, polls := byKey[d.Object], d.Fire != nil // Settle has given a back-off its due.
		switch {
		case len(uids) > 0 && polls:
			d.Fire()
		case len(uids) == 0 && !f.unrelated[item{d.Controller, d.Object}] && time.Until(d.Due) < patience:
			uids = all // Or under any other, which shows only in that its timer is new.
		}
		for _, uid := range uids {
			atWork[uid], polling = d.Controller, polling || polls
		}
	}
	return atWork, polling
}
