package informer_test

import (
	"context"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

func TestALagKeepsLaterEventsBackUntilItEnds(t *testing.T) {
	withRig(t, "", func(r *rig) {
		catchUp := r.set.Lag(schema.GroupResource{Resource: "secrets"}, 11)
		r.events.Add(object("seen", 11))
		r.events.Add(object("late", 12))
		r.events.Delete(object("seen", 13))
		r.Expect(r.catchUp(written(watch.Added, "late", 12))()).To(BeTrue())
		r.Expect(r.news()).To(ConsistOf("seen@11"))

		r.gate <- struct{}{}
		catchUp()
		done := r.catchUp(bridge.History{})
		r.Expect(done()).To(BeFalse())
		<-r.gate
		r.Expect(done()).To(BeTrue())
		r.Expect(r.news()).To(Equal([]string{"late@12", "seen@13"}))
	})
}

func TestAWriteIsAwaitedUntilTheCacheShowsItAndNotForAHandler(t *testing.T) {
	for eventType, w := range map[watch.EventType]bridge.History{watch.Modified: written(watch.Modified, "old", 11), watch.Deleted: written(watch.Deleted, "old", 10)} {
		withRig(t, "", func(r *rig) {
			r.gate <- struct{}{}
			defer func() { <-r.gate }()
			shown := make(chan bool, 1)
			go func() {
				r.set.AwaitWrite(context.Background(), w.Writes[0])
				shown <- true
			}()
			synctest.Wait()
			r.Expect(shown).To(BeEmpty())
			r.events.Action(eventType, object("old", 11))
			synctest.Wait()
			r.Expect(shown).To(HaveLen(1))
		})
	}
}
