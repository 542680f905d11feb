package mirror

import (
	"slices"
	"sort"
)

// revisions is the set of etcd revisions that have been delivered. etcd numbers
// its writes without holes, so an unbroken run proves that nothing is missing.
type revisions struct {
	upTo  uint64 // this one and all before it
	ahead []span // sorted, with a gap before each
}

type span struct{ first, last uint64 }

func (r *revisions) add(revision uint64) {
	if revision <= r.upTo {
		return
	}
	i := sort.Search(len(r.ahead), func(i int) bool { return r.ahead[i].first > revision })
	if i > 0 && revision <= r.ahead[i-1].last+1 {
		i--
		r.ahead[i].last = max(r.ahead[i].last, revision)
	} else {
		r.ahead = slices.Insert(r.ahead, i, span{revision, revision})
	}
	if i+1 < len(r.ahead) && r.ahead[i+1].first == r.ahead[i].last+1 {
		r.ahead[i].last = r.ahead[i+1].last
		r.ahead = slices.Delete(r.ahead, i+1, i+2)
	}
	r.addUpTo(r.upTo)
}

func (r *revisions) addUpTo(revision uint64) {
	r.upTo = max(r.upTo, revision)
	joined := 0
	for ; joined < len(r.ahead) && r.ahead[joined].first <= r.upTo+1; joined++ {
		r.upTo = max(r.upTo, r.ahead[joined].last)
	}
	r.ahead = slices.Delete(r.ahead, 0, joined)
}

// missing returns the first revisions up to last that are not in the set, at most limit of them.
func (r *revisions) missing(last uint64, limit int) (missing []uint64) {
	ahead := r.ahead
	for revision := r.upTo + 1; revision <= last && len(missing) < limit; revision++ {
		if len(ahead) > 0 && revision == ahead[0].first {
			revision, ahead = ahead[0].last, ahead[1:]
		} else {
			missing = append(missing, revision)
		}
	}
	return missing
}
