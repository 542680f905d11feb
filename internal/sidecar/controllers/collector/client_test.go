package collector

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// worker makes the requests of one of upstream's workers, about the Secret "child".
type worker struct {
	*apitest.Case
	secrets metadata.ResourceInterface
	// a and b are ConfigMaps that can own it.
	a, b apitest.Object
}

func runWorker(t *testing.T, test func(worker)) {
	apitest.Run(t, func(c *apitest.Case) {
		w := worker{Case: c, a: c.Put("configmaps", "a"), b: c.Put("configmaps", "b")}
		collector := &Collector{
			Config:   Config{Mirror: c.StartMirror(), Metadata: c.Metadata(c.HTTP)},
			readings: readings{byUID: map[types.UID]*reading{}},
		}
		collector.Mirror.Observe(c.Ctx, mirror.Observer{OnChange: func(state *mirror.State, change mirror.Change) {
			collector.noteUnknownOwners(state, change.Object())
		}})
		w.secrets = client{collector, c.Ctx}.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(apitest.Namespace)
		test(w)
	})
}

// edit is somebody else's write.
func (w worker) edit(edits ...func(*apitest.Object)) {
	w.Put("secrets", "child", edits...)
	w.Pass(time.Second)
}

func (w worker) read() *metav1.PartialObjectMetadata {
	o, err := w.secrets.Get(w.Ctx, "child", metav1.GetOptions{})
	w.Expect(err).NotTo(HaveOccurred())
	return o
}

func (w worker) delete(read *metav1.PartialObjectMetadata) error {
	return w.secrets.Delete(w.Ctx, "child", metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &read.UID, ResourceVersion: &read.ResourceVersion}})
}

func (w worker) dropOwner(read *metav1.PartialObjectMetadata, owner apitest.Object) error {
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "ownerReferences": [{"$patch": "delete", "uid": %q}]}}`, read.UID, owner.UID)
	_, err := w.secrets.Patch(w.Ctx, "child", types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (w worker) removeOwner(owner apitest.Object) {
	w.Remove("configmaps", owner.Name)
	w.Pass(time.Second)
}

func TestAWriteFollowsAChangeThatDoesNotMatter(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a, w.b))
		read := w.read()
		w.edit()
		w.Expect(w.dropOwner(read, w.a)).To(Succeed())
		w.Expect(w.Get("secrets", "child").OwnerReferences).To(ConsistOf(HaveField("Name", "b")))

		read = w.read()
		w.edit()
		w.Expect(w.delete(read)).To(Succeed())
		w.Expect(w.Names("secrets")).To(BeEmpty())
	})
}

func TestNoDeleteFollowsAChangeThatMatters(t *testing.T) {
	for _, change := range []func(*apitest.Object){apitest.OwnedBy(), apitest.HeldBy(metav1.FinalizerOrphanDependents), apitest.Terminating} {
		runWorker(t, func(w worker) {
			w.edit(apitest.OwnedBy(w.a))
			read := w.read()

			w.edit(change)

			w.Expect(w.delete(read)).To(MatchError(errChanged))
		})
	}
}

func TestASecondReadDoesNotVouchForADecisionFromTheFirst(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a, w.b))
		first := w.read()
		w.edit(apitest.OwnedBy(w.a, w.Put("configmaps", "c")))
		w.read()

		w.Expect(w.dropOwner(first, w.a)).To(MatchError(errChanged))
		w.Expect(w.delete(first)).To(MatchError(errChanged))

		w.Expect(w.dropOwner(w.read(), w.a)).To(Succeed())
	})
}

func TestAPatchNeverTakesTheLastOwner(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a, w.b))
		read := w.read()

		w.edit(apitest.OwnedBy(w.a))

		w.Expect(w.dropOwner(read, w.a)).To(MatchError(errChanged))
		w.Expect(w.dropOwner(w.read(), w.a)).To(MatchError(errChanged))
	})
}

func TestAReadingServesOnePatch(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a, w.b))
		read := w.read()
		w.Expect(w.dropOwner(read, w.a)).To(Succeed())
		w.Requests()

		w.Expect(w.dropOwner(read, w.b)).To(MatchError(errChanged))

		w.Expect(w.Requests()).To(BeEmpty())
	})
}

func TestATerminatingObjectIsNotDeletedAgain(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a), apitest.HeldBy(metav1.FinalizerOrphanDependents), apitest.Terminating)

		w.Expect(w.delete(w.read())).To(MatchError(errChanged))
	})
}

func TestTheMirrorAnswersTheFirstReadAfterTheSoleOwnerHasGone(t *testing.T) {
	runWorker(t, func(w worker) {
		w.edit(apitest.OwnedBy(w.a))
		w.removeOwner(w.a)
		w.DelayWatch("secrets")
		w.edit(apitest.OwnedBy(w.b))

		recalled := w.read()
		w.Expect(w.Requests()).To(BeEmpty())

		w.Expect(w.delete(recalled)).To(MatchError(errChanged))
		w.Expect(w.read().OwnerReferences).To(ConsistOf(HaveField("Name", "b")))
	})
}

func TestTheServerAnswersAReadThatMayLeadToAnythingButADelete(t *testing.T) {
	for name, given := range map[string]func(worker){
		"a living owner": func(w worker) { w.edit(apitest.OwnedBy(w.b)) },
		"a second owner": func(w worker) { w.edit(apitest.OwnedBy(w.a, w.b)) },
		"terminating":    func(w worker) { w.edit(apitest.OwnedBy(w.a), apitest.Terminating) },
		"a reference to a newer namesake": func(w worker) {
			w.edit(apitest.OwnedBy(w.a))
			w.DelayWatch("secrets")
			w.Remove("secrets", "child")
			w.Put("configmaps", "grandchild", apitest.OwnedBy(w.Put("secrets", "child")))
		},
	} {
		runWorker(t, func(w worker) {
			w.Stall("list secrets")
			given(w)
			w.removeOwner(w.a)

			w.read()

			w.Expect(w.Requests()).To(ContainElement("get secrets"), name)
		})
	}
}
