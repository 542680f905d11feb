package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// fact is one thing that a snapshot may have: an object, one of its fields, or an effect.
type fact struct {
	object identity
	path   string
	effect string
}

// identity is the same for an object in each run.
type identity struct {
	group, kind, namespace, name string
	// nth counts, from 0, the objects whose names differ only in what is generated.
	nth     int
	foreign bool
}

type facts map[fact]string

func (n names) factsOf(s Snapshot) facts {
	mask, all := n.masker(s), facts{}
	objects := slices.Clone(s.Objects)
	// Labels tell namesakes apart better than their order does.
	slices.SortStableFunc(objects, func(a, b Object) int {
		return strings.Compare(mask(fmt.Sprint(a.GetLabels())), mask(fmt.Sprint(b.GetLabels())))
	})
	counts := map[identity]int{}
	for _, o := range objects {
		values := flatten(o, mask, false)
		id := identity{group: o.Resource.Group, kind: o.GetKind(), namespace: mask(o.GetNamespace()), name: n.of(o.Ref()), foreign: o.Maker == Others}
		if id.foreign && len(values) == 0 {
			continue
		}
		counts[id]++
		if id.nth = counts[id] - 1; !id.foreign {
			all[fact{object: id}] = present
		}
		for path, value := range values {
			all[fact{object: id, path: path}] = value
		}
	}
	for _, effect := range s.Effects {
		all[fact{effect: mask(effect)}] = present
	}
	return all
}

// Baseline is what the clean runs have after one step.
type Baseline struct {
	names names
	runs  int
	// values has, for each fact, its value in each run that has it, in their order.
	values map[fact][]string
	// restless are the facts that each firing of a timer changes, and repeated the effects of earlier steps.
	restless, repeated sets.Set[fact]
}

// Learn takes the same step's snapshot of each clean run, in their order.
func Learn(samples []Snapshot) *Baseline {
	b := &Baseline{names: learnNames(samples), runs: len(samples), values: map[fact][]string{}, restless: sets.New[fact](), repeated: sets.New[fact]()}
	for _, s := range samples {
		all := b.names.factsOf(s)
		for f, value := range all {
			b.values[f] = append(b.values[f], value)
		}
		if s.Before != nil {
			before := b.names.factsOf(*s.Before)
			for f := range sets.KeySet(all).Union(sets.KeySet(before)) {
				if all[f] != before[f] {
					b.restless.Insert(f)
				}
			}
		}
		mask := b.names.masker(s)
		for _, effect := range s.Earlier {
			b.repeated.Insert(fact{effect: mask(effect)})
		}
	}
	return b
}

// Name is an object's name, with a * for what is generated.
func (b *Baseline) Name(ref Ref) string { return b.names.of(ref) }

// Compare returns how a run differs from every clean one, the gravest first. Where
// those vary, it excuses another value, and never a missing one.
func (b *Baseline) Compare(s Snapshot) []Difference {
	all := b.names.factsOf(s)
	var found []Difference
	for f, values := range b.values {
		value, has := all[f]
		switch {
		case len(values) < b.runs || b.restless.Has(f):
		case !has:
			found = append(found, Difference{Change: Missing, fact: f, clean: values[0]})
		case value != values[0] && len(slices.Compact(slices.Clone(values))) == 1:
			found = append(found, Difference{Change: Altered, fact: f, clean: values[0], got: value})
		}
	}
	for f, value := range all {
		if _, known := b.values[f]; !known && f.effect == "" {
			found = append(found, Difference{Change: Extra, fact: f, got: value})
		}
	}
	return outermost(found)
}

// CompareSuccessor is [Baseline.Compare] for an object that has had a predecessor. What that has left is a
// leak, and is reported as one. An effect that it had may last, so that there is no need to repeat it.
func (b *Baseline) CompareSuccessor(s Snapshot) []Difference {
	return slices.DeleteFunc(b.Compare(s), func(d Difference) bool { return d.effect != "" || d.isSurplus() })
}

// LostEffects are those of this step alone that every clean run has, and s lacks.
func (b *Baseline) LostEffects(s Snapshot) []Difference {
	return slices.DeleteFunc(b.Compare(s), func(d Difference) bool { return d.effect == "" || b.repeated.Has(d.fact) })
}

// Doubtful reports whether more runs are needed to tell a race from a value that is drawn by lot or from the clock.
func (b *Baseline) Doubtful() bool {
	for f, values := range b.values {
		if distinct := sets.New(values...).Len(); distinct > 1 && distinct < len(values) && !b.restless.Has(f) {
			return true
		}
	}
	return len(b.Races()) > 0
}

// Races returns where the clean runs disagree. A value that comes back after another is neither random nor a time.
func (b *Baseline) Races() []Difference {
	var found []Difference
	for f, values := range b.values {
		distinct := sets.List(sets.New(values...))
		switch {
		case b.restless.Has(f) || b.repeated.Has(f):
		case len(values) < b.runs:
			found = append(found, Difference{Change: Unsteady, fact: f, clean: fmt.Sprintf("%d of %d", len(values), b.runs)})
		case len(slices.Compact(slices.Clone(values))) > len(distinct):
			found = append(found, Difference{Change: Wavering, fact: f, clean: distinct[0], got: distinct[1]})
		}
	}
	return outermost(found)
}

// Alike reports whether two snapshots of one run are the same but for what is masked.
func Alike(a, b Snapshot) bool {
	return maps.Equal(names{}.factsOf(a), names{}.factsOf(b))
}

// Edits returns exactly how an object has changed: nothing is masked, and the order of lists counts.
func Edits(before, after Object) []Difference {
	same := func(text string) string { return text }
	was, is := flatten(before, same, true), flatten(after, same, true)
	id := identity{group: after.Resource.Group, kind: after.GetKind(), namespace: after.GetNamespace(), name: after.GetName()}
	var found []Difference
	for path := range sets.KeySet(was).Union(sets.KeySet(is)) {
		d := Difference{Change: Altered, fact: fact{object: id, path: path}, clean: was[path], got: is[path]}
		if _, had := was[path]; !had {
			d.Change = Extra
		} else if _, has := is[path]; !has {
			d.Change = Missing
		}
		if d.Change != Altered || d.clean != d.got {
			found = append(found, d)
		}
	}
	return outermost(found)
}

// outermost sorts, and leaves out the fields of an object or an element that is itself there or not.
func outermost(all []Difference) (kept []Difference) {
	slices.SortFunc(all, func(a, b Difference) int {
		return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.object.String(), b.object.String()), a.object.nth-b.object.nth,
			cmp.Compare(a.path, b.path), cmp.Compare(a.effect, b.effect))
	})
	for _, d := range all {
		if !slices.ContainsFunc(kept, func(outer Difference) bool {
			return d.effect == "" && outer.effect == "" && outer.object == d.object && outer.Change == d.Change &&
				(outer.path == "" || strings.HasSuffix(outer.path, "]") && strings.HasPrefix(d.path, outer.path))
		}) {
			kept = append(kept, d)
		}
	}
	// Namesakes that are there or not are counted, in one difference.
	for n := len(kept) - 1; n > 0; n-- {
		if d, first := kept[n], &kept[n-1]; d.rank() == 0 && first.rank() == 0 && d.Change == first.Change && d.Change != Unsteady && d.object.String() == first.object.String() {
			first.more, kept = d.more+1, slices.Delete(kept, n, n+1)
		}
	}
	return kept
}
