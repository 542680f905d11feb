package trace_test

import (
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

func record(t *testing.T, l *trace.Log, request string) {
	_, end := l.Begin(t.Context(), trace.Reconcile{Controller: "shop", Request: request})
	end(reconcile.Result{}, nil)
}

func TestEachReaderHasWhatCameAfterIt(t *testing.T) {
	g, l := NewWithT(t), &trace.Log{}
	record(t, l, "unread")
	first := l.Read()
	record(t, l, "a")
	second := l.Read()
	record(t, l, "b")
	g.Expect(first.Reconciles()).To(HaveExactElements(HaveField("Request", "a"), HaveField("Request", "b")))
	first.Close()
	g.Expect(second.Reconciles()).To(HaveExactElements(HaveField("Request", "b")))
}

func TestALongLogDropsItsOldestAndSaysSo(t *testing.T) {
	g, l := NewWithT(t), &trace.Log{}
	reader := l.Read()
	for n := range 2*trace.MaxKept + 1 {
		record(t, l, strconv.Itoa(n))
	}
	kept, dropped := reader.Reconciles()
	g.Expect([]int{dropped, len(kept)}).To(Equal([]int{trace.MaxKept, trace.MaxKept + 1}))
	g.Expect(kept[0].Request).To(Equal(strconv.Itoa(dropped)))
}

func TestAnEventIsKnownOnlyToTheGoroutineThatHandlesIt(t *testing.T) {
	g, l := NewWithT(t), &trace.Log{}
	l.Read()
	l.Handle(func() string { return "created" }, func() {
		elsewhere := make(chan string)
		go func() { elsewhere <- l.Event() }()
		g.Expect([]string{l.Event(), <-elsewhere}).To(Equal([]string{"created", ""}))
	})
	g.Expect(l.Event()).To(BeEmpty())
}

func TestTheLastLinesKeepEachReconcileWithItsWrites(t *testing.T) {
	g := NewWithT(t)
	all := []trace.Reconcile{{Request: "a"}, {Request: "b", Writes: make([]trace.Write, 2)}, {Request: "c", Writes: []trace.Write{{Name: "1"}, {Name: "2"}}}}
	g.Expect(trace.Last(all, 7)).To(Equal(all))
	g.Expect(trace.Last(all, 5)).To(Equal(all[2:]))
	g.Expect(trace.Last(all, 2)).To(Equal([]trace.Reconcile{{Request: "c", Writes: []trace.Write{{Name: "2"}}}}))
}
