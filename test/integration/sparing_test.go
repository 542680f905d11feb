package integration

import (
	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// sparingCases have older objects that would go with a scope's, though those do not own them.
var sparingCases = cases{
	"Reset leaves the older Pods on a scope's Node": func(f *Fixture) {
		name := Unique("node")
		ready, there := With(`{metadata: {labels: {own: `+name+`}}, status: {conditions: [{type: Ready, status: "True"}]}}`), With(`spec: {nodeSelector: {own: `+name+`}}`)
		kept, unwanted := f.Create(Pod, "kept", there), f.Create(Pod, "unwanted", there)
		scope := begin(f)
		f.Create(nodeKind, name, ready)
		newer := settled(f, Pod, "newer", there)

		f.Must(scope.Reset(f.Ctx))
		restarts["Resume"](f)
		f.Settle()
		f.ExpectState(Gone, newer)
		f.Expect([]*Object{f.Get(kept), f.Get(unwanted)}).To(HaveEach(runOn(name)))

		f.Delete(unwanted, Background)
		f.Settle()
		f.ExpectState(Gone, unwanted)

		f.Delete(settled(f, nodeKind, name, ready), Background) // No reset took this one.
		f.Settle()
		f.ExpectState(Gone, kept)
	},
	"Reset leaves an older volume that a scope's claim was bound to": func(f *Fixture) {
		class := f.Create(StorageClass, Unique("class"))
		volume := settled(f, Volume, Unique("volume"), inClass(class),
			With(`{metadata: {annotations: {pv.kubernetes.io/provisioned-by: volumes.envtest-gc.io}}, spec: {persistentVolumeReclaimPolicy: Delete}}`))
		scope := begin(f, f)
		f.Expect(volumeOf(f, settled(f, Claim, "data", inClass(class))).GetUID()).To(Equal(volume.GetUID()))

		f.Must(scope.Reset(f.Ctx))
		f.Settle()
		f.ExpectState(Alive, volume)
	},
	"Reset leaves an older token of a scope's ServiceAccount": func(f *Fixture) {
		f.Must(f.GC.Pause(f.Ctx)) // A token that has no ServiceAccount would go at once.
		token := f.Create(Secret, "token", tokenOfRobot)
		scope := begin(f, f)
		account := f.Create(ServiceAccount, "robot")
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()

		f.Must(scope.Reset(f.Ctx))
		f.Settle()
		f.ExpectState(Gone, account)
		f.ExpectState(Alive, token)
	},
	"Reset names a Service that would take older Endpoints along": func(f *Fixture) {
		endpoints := f.Create(Endpoints, "web")
		scope := begin(f, f)
		f.Create(Service, "web")
		other := settled(f, SelectingService, "other")

		f.Expect(scope.Reset(f.Ctx)).To(And(MatchError(envtestgc.ErrObstructed), MatchError(MatchRegexp(`would take Endpoints \S+/web along`))))
		f.ExpectState(Alive, endpoints)
		f.ExpectState(Gone, other)
	},
}
