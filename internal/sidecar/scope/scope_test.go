package scope_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// bench has no controllers, so only a reset writes.
type bench struct {
	*apitest.Case
	mirror *mirror.Mirror
	guard  *scope.Guard
	writer scope.Writer
	ledger scope.Ledger
}

func run(t *testing.T, test func(*bench)) {
	apitest.Run(t, func(c *apitest.Case) {
		b := &bench{Case: c, mirror: c.StartMirror()}
		b.guard = scope.NewGuard(c.Ctx, b.mirror)
		var err error
		b.writer, err = scope.NewWriter(c.Config, requests.NewGate(c.Server, "", requests.NewOutcomes(logr.Discard())), b.mirror, journal.New(logr.Discard()))
		c.Expect(err).To(Succeed())
		test(b)
	})
}

func (b *bench) catchUp() {
	b.Expect(b.mirror.Sync(b.Ctx)).To(Succeed())
}

func (b *bench) begin(namespaces ...string) scope.Scope {
	b.catchUp()
	mark := b.ledger.Begin(scope.Mark{Revision: b.mirror.Copy().Revision(), Namespaces: namespaces})
	return scope.Scope{Mark: mark, Mirror: b.mirror, Reader: b.mirror.Reader()}
}

func (b *bench) reset(s scope.Scope) *scope.Reset {
	return s.NewReset(b.guard)
}

func (b *bench) step(r *scope.Reset, beside ...scope.Mark) scope.Progress {
	b.T.Helper()
	b.catchUp()
	progress, err := r.Step(b.Ctx, b.writer, func(members []*mirror.Object) { b.ledger.Note(r.Mark, beside, members) })
	b.Expect(err).To(Succeed())
	return progress
}

func (b *bench) leaks(s scope.Scope) (names []string) {
	b.catchUp()
	leaks, err := s.Leaks(b.Ctx)
	b.Expect(err).To(Succeed())
	for _, leak := range leaks {
		names = append(names, leak.Name)
	}
	return names
}

func (b *bench) spares(dependent, owner apitest.Object) bool {
	b.catchUp()
	return b.guard.Spares(dependent.UID, []metav1.OwnerReference{{UID: owner.UID}})
}

func TestAnObjectIsAsOldAsItsCreationHoweverLateItsWatch(t *testing.T) {
	run(t, func(b *bench) {
		b.DelayWatch("secrets")
		b.Put("secrets", "older")
		s := b.begin()
		b.Put("secrets", "older")
		b.Put("secrets", "newer")

		b.Expect(b.leaks(s)).To(ConsistOf("newer"))
	})
}

func TestAForeignObjectIsNeitherALeakNorTaken(t *testing.T) {
	run(t, func(b *bench) {
		s := b.begin()
		s.Foreign = func(_ *mirror.State, o *mirror.Object) bool { return o.Name == "theirs" }
		b.Put("secrets", "theirs", apitest.OwnedBy(b.Put("configmaps", "ours")))
		b.Expect(b.leaks(s)).To(ConsistOf("ours"))

		b.step(b.reset(s))

		b.Expect(b.Names("configmaps")).To(BeEmpty())
		b.Expect(b.Get("secrets", "theirs")).To(And(HaveField("Name", "theirs"), HaveField("OwnerReferences", BeEmpty())))
	})
}

func TestANamespacedScopeHasWhatItsObjectsClaimedThoughTheyHaveGone(t *testing.T) {
	run(t, func(b *bench) {
		older := b.Put("namespaces", "older")
		s, elsewhere := b.begin(apitest.Namespace), b.begin("elsewhere")
		owner := b.Put("configmaps", "owner")
		b.Put("namespaces", older.Name, apitest.OwnedBy(owner))
		b.Put("namespaces", "second", apitest.OwnedBy(b.Put("namespaces", "first", apitest.OwnedBy(owner))))
		b.Put("namespaces", "unclaimed")
		b.Remove("configmaps", "owner")

		b.Expect(b.leaks(s)).To(ConsistOf("first", "second"))
		b.Expect(b.leaks(elsewhere)).To(BeEmpty())
	})
}

func TestAnOwnerStaysIfWhatItAdoptedCannotBeReleased(t *testing.T) {
	run(t, func(b *bench) {
		b.Put("secrets", "older")
		r := b.reset(b.begin())
		b.Put("secrets", "older", apitest.OwnedBy(b.Put("configmaps", "owner")))
		b.On("patch secrets", apitest.Refuse(http.StatusForbidden, "not today"))

		b.step(r)
		_, err := r.Step(b.Ctx, b.writer, func([]*mirror.Object) {})

		b.Expect(err).To(And(MatchError(scope.ErrUnfinished), MatchError(ContainSubstring("would take Secret test/older along"))))
		b.Expect(b.Names("configmaps")).To(ConsistOf("owner"))
	})
}

func TestTheGuardSparesOnlyWhatIsOlderFromWhatAResetTook(t *testing.T) {
	run(t, func(b *bench) {
		older := b.Put("secrets", "older")
		r := b.reset(b.begin())
		owner, member := b.Put("configmaps", "owner"), b.Put("secrets", "member")
		b.Expect(b.spares(older, owner)).To(BeFalse())

		b.On("delete secrets", apitest.Refuse(http.StatusForbidden, "not today"))
		b.step(r)
		successor, later := b.Put("configmaps", "successor", apitest.OwnedBy(owner)), b.Put("configmaps", "later")

		b.Expect(b.spares(older, owner)).To(BeTrue())
		b.Expect(b.spares(older, successor)).To(BeTrue())
		b.Expect(b.spares(older, later)).To(BeFalse())
		b.Expect(b.spares(member, owner)).To(BeFalse())
		b.Expect(b.spares(successor, owner)).To(BeFalse())
	})
}

func TestNothingThatAFinalizerMayNeedGoesBeforeItsReconcilerHasHadATurn(t *testing.T) {
	run(t, func(b *bench) {
		r := b.reset(b.begin())
		b.Put("configmaps", "site", apitest.HeldBy("example.com/hold"))
		b.Put("secrets", "credentials")

		b.Expect(b.step(r)).To(Equal(scope.Progress{Finalizers: true}))
		b.Expect(b.Get("configmaps", "site").DeletionTimestamp).To(BeNil())
		b.step(r)
		b.catchUp()
		b.Expect(r.Finalizing(b.Ctx, b.writer)).To(ConsistOf(HaveField("Name", "site")))

		// This one becomes terminating just after the caller has looked.
		b.Put("configmaps", "late", apitest.HeldBy("example.com/hold"), apitest.Terminating)
		b.step(r)
		b.Expect(b.Names("secrets")).To(ConsistOf("credentials"))

		b.Expect(b.step(r).Stripped).To(BeEmpty())
		b.Expect(b.Names("secrets")).To(BeEmpty())
		b.Expect(b.step(r).Stripped).To(HaveExactElements(HaveField("Name", "late"), HaveField("Name", "site")))
	})
}

func TestAwaitFinalizersEndsAtProgressOrAfterItsGrace(t *testing.T) {
	run(t, func(b *bench) {
		r := b.reset(b.begin())
		b.Put("configmaps", "site", apitest.HeldBy("example.com/first", "example.com/second"), apitest.Terminating)
		b.catchUp()
		held, err := r.Finalizing(b.Ctx, b.writer)
		b.Expect(err).To(Succeed())
		b.Expect(r.AwaitFinalizers(b.Ctx, held, time.Second)).To(BeFalse())

		time.AfterFunc(time.Second, func() { b.Put("configmaps", "site", apitest.HeldBy("example.com/second")) })
		b.Expect(r.AwaitFinalizers(b.Ctx, held, time.Minute)).To(BeTrue())
		b.Expect(r.AwaitFinalizers(b.Ctx, held, time.Minute)).To(BeTrue(), "it had come before the call")
	})
}

func TestOnlyAScopeThatDoesNotEncloseAResetLosesByIt(t *testing.T) {
	run(t, func(b *bench) {
		outer, parallel, s, inner, elsewhere := b.begin(), b.begin(), b.begin(), b.begin(), b.begin("elsewhere")
		b.Put("secrets", "secret")
		younger := b.begin()

		b.step(b.reset(s), parallel.Mark)

		for _, loser := range []scope.Scope{parallel, inner} {
			b.Expect(b.ledger.Check(loser.Mark)).To(MatchError(scope.ErrEmptied))
		}
		for _, intact := range []scope.Scope{outer, parallel, s, inner, elsewhere, younger} {
			b.Expect(b.ledger.Check(intact.Mark)).To(Succeed())
		}
	})
}

func TestAMarkIsReadAsItWasWrittenAndOnlyByItsIssuer(t *testing.T) {
	g, mark := NewWithT(t), scope.Mark{Issuer: "issuer", Revision: 7, Serial: 2, Namespaces: []string{"shop", "12"}}

	g.Expect(scope.Parse(mark.String()+"\r\n", "issuer")).To(Equal(mark))
	g.Expect(scope.Parse(mark.String(), "other")).Error().To(MatchError(ContainSubstring("another sidecar's")))
	for _, bad := range []string{"", "issuer.7", "issuer.7.shop", "issuer.7.2x", "issuer.0.2", "issuer.7.2."} {
		g.Expect(scope.Parse(bad, "issuer")).Error().To(MatchError(ContainSubstring("is not the mark")), bad)
	}
}
