package diagnose

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

func sampleColours(context.Context, schema.GroupVersionResource, types.NamespacedName) (watch.Interface, error) {
	w := watch.NewFakeWithChanSize(2, false)
	defer w.Stop()
	for _, colour := range []string{"red", "blue"} {
		w.Modify(&unstructured.Unstructured{Object: map[string]any{"size": "L", "colour": colour, "metadata": map[string]any{"resourceVersion": colour}}})
	}
	return w, nil
}

func TestOnlyWritesThatGetNowhereAreALoop(t *testing.T) {
	write := func(resource, name string) bridge.Write {
		return bridge.Write{Resource: resource, Namespace: "town", Name: name}
	}
	for name, c := range map[string]struct {
		steps  int
		writes func(step int) []bridge.Write
		want   OmegaMatcher
	}{
		"a few slow steps": {40, func(int) []bridge.Write { return []bridge.Write{write("shops", "a")} }, Succeed()},
		"Events":           {200, func(int) []bridge.Write { return []bridge.Write{write("events", "a")} }, Succeed()},
		"children":         {200, func(n int) []bridge.Write { return []bridge.Write{write("shops", "a"), write("tills", fmt.Sprint(n))} }, Succeed()},
		"a loop": {200, func(int) []bridge.Write { return []bridge.Write{write("shops", "a")} },
			MatchError(HaveSuffix("shops town/a keeps changing in .colour\ncontroller \"red\" on a has run 9 times"))},
	} {
		synctest.Test(t, func(t *testing.T) {
			loops := NewLoops(bridge.Extent{}, sampleColours)
			var finding error
			for step := 0; step < c.steps && finding == nil; step++ {
				time.Sleep(120 * time.Millisecond)
				loops.Note(c.writes(step))
				finding = loops.Finding(t.Context(), []Tally{{Item: Item{"red", "a"}, Reconciles: 9}})
			}
			NewWithT(t).Expect(finding).To(c.want, name)
		})
	}
}

func TestABeatReplacesNothingButTimes(t *testing.T) {
	g := NewWithT(t)
	parse := func(text string) (o map[string]any) {
		g.Expect(json.Unmarshal([]byte(text), &o)).To(Succeed())
		return o
	}
	before := parse(`{"metadata":{"resourceVersion":"1"},"status":[{"seen":"2026-01-01T00:00:00Z"}]}`)
	for after, want := range map[string]bool{
		`{"metadata":{"resourceVersion":"2"},"status":[{"seen":"2026-01-01T00:00:01.5Z"}]}`:                               true,
		`{"metadata":{"resourceVersion":"2"},"status":[{"seen":"2026-01-01T00:00:01Z","phase":"Open"}]}`:                  false,
		`{"metadata":{"resourceVersion":"2"},"status":[{"seen":"2026-01-01T00:00:00Z","opened":"2026-01-01T00:00:00Z"}]}`: false,
	} {
		g.Expect(differInTimesOnly(before, parse(after))).To(Equal(want), after)
	}
}

func TestAFindingNamesAFewAndKeepsTextAsText(t *testing.T) {
	g := NewWithT(t)
	var failures []error
	for n := range 8 {
		failures = append(failures, errors.New(fmt.Sprint(7-n)))
	}

	g.Expect(ObstructedBy(failures)).To(And(MatchError(bridge.ErrObstructed), MatchError(HaveSuffix("0\n1\n2\n3\n4\nand 3 more"))))
	g.Expect(ObstructedBy(nil)).To(Succeed())
	g.Expect(Name(types.NamespacedName{Name: "a\x1b[2J"})).To(Equal(`"a\x1b[2J"`))
}
