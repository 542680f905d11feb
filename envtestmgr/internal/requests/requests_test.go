package requests_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/requests"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

type answering int

func (status answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(status), Body: http.NoBody}, nil
}

func send(set *requests.Set, method, path string, server http.RoundTripper) {
	_, _ = set.Transport(server).RoundTrip(httptest.NewRequest(method, path, nil)) //nolint:bodyclose // It has none.
}

func TestOnlyAcceptedWritesIntoAScopeAreItsWork(t *testing.T) {
	for _, c := range []struct {
		method, path string
		status       answering
		want         rounds.Work
	}{
		{"PUT", "/apis/apps/v1/namespaces/town/deployments/shop/status", 200, rounds.Work{Steps: 1}},
		{"POST", "/apis/events.k8s.io/v1/namespaces/town/events", 201, rounds.Work{Nudges: 1}},
		{"PUT", "/apis/coordination.k8s.io/v1/namespaces/town/leases/lock", 200, rounds.Work{}},
		{"PUT", "/api/v1/namespaces/town/secrets/key", 409, rounds.Work{}},
		{"GET", "/api/v1/namespaces/town/secrets/key", 200, rounds.Work{}},
		{"POST", "/api/v1/namespaces/city/secrets", 201, rounds.Work{}},
	} {
		set := &requests.Set{}
		run := set.Join(bridge.Extent{Namespaces: []string{"town"}})

		send(set, c.method, c.path, c.status)

		NewWithT(t).Expect(run.Work()).To(Equal(c.want), c.path)
	}
}

// recording adds to a history when it is asked.
type recording func()

func (record recording) RoundTrip(r *http.Request) (*http.Response, error) {
	record()
	return answering(http.StatusOK).RoundTrip(r)
}

func TestAWriteIsLateOnlyIfNothingCanHaveCausedIt(t *testing.T) {
	key, shop := []bridge.Write{{Resource: "secrets", Namespace: "town", Name: "key"}}, []bridge.Write{{Resource: "shops", Namespace: "town", Name: "shop"}}
	for name, c := range map[string]struct {
		earlier, made []bridge.Write
		owner         goroutines.Owner
		then          func(l *requests.Late)
		want          OmegaMatcher
	}{
		"late":            {nil, key, "1", func(*requests.Late) {}, ConsistOf(MatchRegexp(`wrote secrets town/key at \S*requests_test.go:\d+ after`))},
		"after a write":   {shop, key, "1", func(*requests.Late) {}, BeEmpty()},
		"after a timer":   {nil, key, "1", func(l *requests.Late) { l.Causes = func() uint64 { return 1 } }, BeEmpty()},
		"during a Settle": {nil, key, "1", func(l *requests.Late) { l.Unsettled(bridge.Extent{Namespaces: []string{"town"}}) }, BeEmpty()},
		"with no change":  {nil, nil, "1", func(*requests.Late) {}, BeEmpty()},
		"the test's":      {nil, key, "", func(*requests.Late) {}, BeEmpty()},
		"with no change to what the test has written": {key, nil, "1", func(*requests.Late) {}, BeEmpty()},
	} {
		var warnings []string
		var history []bridge.Write
		set := &requests.Set{Late: &requests.Late{
			WritesSince: func(context.Context, uint64) (bridge.History, error) { return bridge.History{Writes: history}, nil },
			Warn:        func(sentence string) { warnings = append(warnings, sentence) },
		}}

		for range 2 { // One place is named once.
			history, set.Late.Causes = c.earlier, func() uint64 { return 0 }
			set.Late.Settled(bridge.Extent{}, 10)
			c.then(set.Late)
			c.owner.Do(t.Context(), func() {
				send(set, "POST", "/api/v1/namespaces/town/secrets", recording(func() { history = slices.Concat(history, c.made) }))
			})
		}

		NewWithT(t).Expect(warnings).To(c.want, name)
	}
}
