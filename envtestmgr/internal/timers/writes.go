package timers

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
)

// Writes counts what has been written during one Settle, by any client.
type Writes struct {
	changes int
	beats   map[types.NamespacedName]int
	written map[diagnose.Object]bool
	firsts  map[string]int // the objects that have been written in each namespace, and all of them under ""
}

// Note counts a write. A beat is one that changed nothing but times.
func (w *Writes) Note(write bridge.Write, isBeat bool) {
	if w.written == nil {
		w.beats, w.written, w.firsts = map[types.NamespacedName]int{}, map[diagnose.Object]bool{}, map[string]int{}
	}
	if isBeat {
		w.beats[write.Key()]++
		w.beats[types.NamespacedName{}]++
		return
	}
	w.changes++
	if o := diagnose.ObjectOf(write); !w.written[o] {
		w.written[o] = true
		if w.firsts[""]++; write.Namespace != "" {
			w.firsts[write.Namespace]++
		}
	}
}

// tally is the counts that concern one item.
type tally struct {
	changes, firsts, firstsNear int
	beats, allBeats             int
}

func (w *Writes) tally(object types.NamespacedName) tally {
	return tally{w.changes, w.firsts[""], w.firsts[object.Namespace], w.beats[object], w.beats[types.NamespacedName{}]}
}
