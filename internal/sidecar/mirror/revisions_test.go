package mirror

import (
	"math/rand/v2"
	"testing"
)

func TestRevisionsAgreeWithAPlainSet(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var got revisions
		want := map[uint64]bool{}
		for range 150 {
			revision := 1 + random.Uint64N(100)
			if random.IntN(40) > 0 {
				got.add(revision)
				want[revision] = true
			} else {
				got.addUpTo(revision / 2)
				for r := range revision / 2 {
					want[r+1] = true
				}
			}

			upTo, runs := uint64(0), 0
			for want[upTo+1] {
				upTo++
			}
			for r := range want {
				if r > upTo && !want[r-1] {
					runs++
				}
			}
			if got.upTo != upTo || len(got.ahead) != runs {
				t.Fatalf("seed %d: got %+v, want all up to %d and %d runs ahead", seed, got, upTo, runs)
			}
		}
	}
}
