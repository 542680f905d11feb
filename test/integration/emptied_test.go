package integration

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var beEmptied = MatchError(MatchRegexp(`another scope's reset has taken .* Secret .*/theirs: give .* namespaces`))

func TestEachCallOfAnEmptiedScopeSaysSoOnce(t *testing.T) {
	f := given(t)
	for _, call := range []func(*envtestgc.Scope) error{
		func(s *envtestgc.Scope) error { return s.Settle(f.Ctx) },
		func(s *envtestgc.Scope) error { _, err := s.Leaks(f.Ctx); return err },
		func(s *envtestgc.Scope) error {
			since := f.Create(Role, Unique("since"))
			defer f.ExpectState(Gone, since)
			return s.Reset(f.Ctx)
		},
	} {
		other := f.InNewNamespace()
		first, second, elsewhere := begin(f), begin(f), begin(f, other)
		f.Create(Secret, "theirs")
		f.Must(first.Reset(f.Ctx))

		f.Expect(call(second)).To(beEmptied)
		f.Must(call(second))
		f.Must(elsewhere.Settle(f.Ctx))
	}
}

func TestTheLaterOfTwoParallelScopesCannotEmptyTheEarlierInSilence(t *testing.T) {
	f := given(t)
	var tests sync.WaitGroup
	begunFirst, begunSecond, created, reset := make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})
	var leaksErr, resetErr error
	tests.Go(func() {
		scope := begin(f)
		close(begunFirst)
		<-begunSecond
		f.Create(Secret, "theirs")
		close(created)
		<-reset
		_, leaksErr = scope.Leaks(f.Ctx)
	})
	tests.Go(func() {
		<-begunFirst
		scope := begin(f)
		close(begunSecond)
		<-created
		resetErr = scope.Reset(f.Ctx)
		close(reset)
	})
	tests.Wait()

	f.Must(resetErr)
	f.Expect(leaksErr).To(beEmptied)
}

func TestScopesNest(t *testing.T) {
	f := given(t)
	var suite *envtestgc.Scope
	var setUp sync.WaitGroup // as Ginkgo runs BeforeSuite
	setUp.Go(func() { suite = begin(f) })
	setUp.Wait()
	outer, kept := begin(f), f.Create(Secret, "kept")
	use := func(f *Fixture, scope *envtestgc.Scope) {
		secret := f.Create(Secret, Unique("inner"))
		f.Must(scope.Reset(f.Ctx))
		f.ExpectState(Gone, secret)
	}

	use(f, begin(f))
	t.Run("subtests", func(t *testing.T) {
		for range 2 {
			t.Run("parallel", func(t *testing.T) {
				t.Parallel()
				inner := shared.Fixture(t)
				inner.GC = f.GC
				use(inner, begin(inner, inner))
			})
		}
	})

	f.Expect(outer.Leaks(f.Ctx)).To(ContainElement(HaveField("Name", kept.GetName())))
	f.Must(outer.Reset(f.Ctx))
	f.Must(suite.Reset(f.Ctx))
}

func TestRoutesTakeAFormAndRefuseWhatTheyDoNotKnow(t *testing.T) {
	f := given(t)
	control := f.Control()
	status, mark, err := control.Try(http.MethodPost, "/scope?namespace=bar", "namespace=shop\n")
	f.Must(err)
	f.Expect(status).To(Equal(http.StatusOK))
	f.Expect(mark).To(HaveSuffix(".bar.shop\n"))
	mark = strings.TrimSpace(mark)

	for _, c := range []struct{ method, path, body, want string }{
		{http.MethodPost, "/scope?namespaces=shop", "", `no parameter "namespaces": choose from namespace`},
		{http.MethodPost, "/scope", "Namespace=shop", `no parameter "Namespace"`},
		{http.MethodPost, "/scope", `{"namespace": "shop"}`, "no URL-encoded form"},
		{http.MethodPost, "/scope?namespace=shop;x", "", "cannot read the parameters"},
		{http.MethodPost, "/settle?namespace=shop", "", `no parameter "namespace"`},
		{http.MethodPost, "/pause?scope=" + mark, "", `no parameter "scope"`},
		{http.MethodPost, "/reset?scope=" + mark, "scope=" + mark, "takes one scope"},
		{http.MethodPost, "/reset?steps=a&grace=1s&scope=" + mark, "", "steps or grace"},
		{http.MethodPost, "/writes?settle=yes", "", "give true or false"},
		{http.MethodGet, "/explain", "ns=shop", `no parameter "ns"`},
		{http.MethodGet, "/controllers?expected=node", "", `no parameter "expected"`},
		{http.MethodGet, "/metrics?name=up", "", `no parameter "name"`},
	} {
		status, answer, err := control.Try(c.method, c.path, c.body)
		f.Must(err)
		f.Expect(status).To(Equal(http.StatusBadRequest), c.path)
		f.Expect(answer).To(ContainSubstring(c.want))
	}
}
