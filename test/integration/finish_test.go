package integration

import (
	"regexp"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func haveEnded(as batchv1.JobConditionType, succeeded, failed int32) types.GomegaMatcher {
	return And(HaveField("Status.Conditions", ContainElement(HaveField("Type", as))), HaveField("Status.Succeeded", succeeded), HaveField("Status.Failed", failed))
}

func finishesJob(spec string, exitCode int32, want types.GomegaMatcher) func(*Fixture) {
	return func(f *Fixture) {
		job := f.Create(Job, "job", With(`spec: `+spec))
		f.Must(f.GC.Finish(f.Ctx, job, exitCode))
		f.Expect(As[batchv1.Job](f, job)).To(want)
	}
}

func endsByItself(restartPolicy, exitCode string, want types.GomegaMatcher) func(*Fixture) {
	return func(f *Fixture) {
		job := settled(f, Job, "job", With(`spec: {backoffLimit: 2, template: {
  metadata: {annotations: {envtest-gc.io/exit-code: "`+exitCode+`"}}, spec: {restartPolicy: `+restartPolicy+`}}}`))
		f.Expect(As[batchv1.Job](f, job)).To(want)
	}
}

var finishCases = cases{
	"Finish follows the restart policy": func(f *Fixture) {
		for _, c := range []struct {
			policy   string
			exitCode int32
			phase    corev1.PodPhase
		}{{"Never", 0, "Succeeded"}, {"Never", 3, "Failed"}, {"OnFailure", 0, "Succeeded"}, {"OnFailure", 3, "Running"}, {"Always", 0, "Running"}} {
			pod := f.Create(Pod, Unique("pod"), With(`spec: {restartPolicy: `+c.policy+`}`))
			f.Must(f.GC.Finish(f.Ctx, pod, c.exitCode))
			container := HaveField("State.Terminated.ExitCode", c.exitCode)
			if c.phase == corev1.PodRunning {
				container = And(HaveField("LastTerminationState.Terminated.ExitCode", c.exitCode), HaveField("RestartCount", int32(1)))
			}
			f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", c.phase), HaveField("ContainerStatuses", ConsistOf(container))), "%+v", c)
		}
	},
	"Finish completes a Job":           finishesJob(`{completions: 3, parallelism: 2}`, 0, haveEnded("Complete", 3, 0)),
	"Finish fails a Job":               finishesJob(`{backoffLimit: 2}`, 1, haveEnded("Failed", 0, 3)),
	"Finish fails a Job that restarts": finishesJob(`{backoffLimit: 2, template: {spec: {restartPolicy: OnFailure}}}`, 1, haveEnded("Failed", 0, 1)),
	"Finish fails each index":          finishesJob(`{completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1}`, 1, haveEnded("Failed", 0, 4)),
	"an annotated Job completes":       endsByItself("Never", "0", haveEnded("Complete", 1, 0)),
	"an annotated Job fails":           endsByItself("Never", "1", haveEnded("Failed", 0, 3)),
	"an annotated Job that restarts":   endsByItself("OnFailure", "1", haveEnded("Failed", 0, 1)),
	"Finish of a Job that then goes": func(f *Fixture) {
		job := f.Create(Job, "job", With(`spec: {ttlSecondsAfterFinished: 0}`))
		f.Must(f.GC.Finish(f.Ctx, job, 0))
		f.ExpectState(Gone, job)
	},
	"Finish says why it cannot": func(f *Fixture) {
		ended := f.Create(Job, "ended")
		f.Must(f.GC.Finish(f.Ctx, ended, 0))
		ignoring := With(`spec: {podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [1]}}]}}`)
		for why, o := range map[string]*Object{
			"already ended, as Complete":  ended,
			"already ended, as Succeeded": f.List(Pod)[0],
			"name a Pod or a Job":         f.Create(Secret, "secret"),
			"does not exist":              deleted(f, f.Create(Job, "gone"), Background),
			"is suspended":                f.Create(Job, "suspended", With(`spec: {suspend: true}`)),
			"affinity/selector":           f.Create(Pod, "misfit", With(`spec: {nodeSelector: {absent: "true"}}`)),
			"on node other":               f.Create(Pod, "elsewhere", With(`spec: {nodeName: other, terminationGracePeriodSeconds: 0}`)),
			"podFailurePolicy":            f.Create(Job, "ignoring", ignoring),
		} {
			f.Expect(f.GC.Finish(f.Ctx, o, 1)).To(MatchError(ContainSubstring(why)))
		}
		f.Expect(f.GC.Finish(f.Ctx, ended, 256)).To(MatchError(ContainSubstring("from 0 to 255")))
		f.Expect(f.GC.Finish(f.Ctx, nil, 0)).To(MatchError(ContainSubstring("has no name")))
	},
}

// preemptionsPart ends the scheduler's message, and differs by the server's version.
var preemptionsPart = regexp.MustCompile(`(nodes are available: [^.]*\.).*`)

var waitingCases = cases{
	"explain lists what waits": func(f *Fixture) {
		f.Create(Job, "migrate")
		f.Create(Pod, "typo", With(`{metadata: {annotations: {envtest-gc.io/exit-code: ok}}, spec: {restartPolicy: Never}}`))
		f.Create(Deployment, "healthy")
		settled(f, StatefulSet, "db", With(`spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}`))
		answer, err := f.GC.Explain(f.Ctx, nil)
		f.Must(err)
		expectGolden(f, "explain-waiting.txt", preemptionsPart.ReplaceAllString(answer, "$1"))
	},
	"explain names the quota that refuses Pods": func(f *Fixture) {
		settled(f, Quota, "quota", With(`spec: {hard: {pods: 0}}`))
		web, job := f.Create(Deployment, "web"), f.Create(Job, "job")
		f.Expect(f.GC.Explain(f.Ctx, web)).To(MatchRegexp(`ReplicaSet .* cannot create its Pods: .*exceeded quota`))
		// A Job's cause is in an Event, which Settle does not wait for.
		f.Eventually(func() (string, error) { return f.GC.Explain(f.Ctx, job) }).Should(MatchRegexp(`cannot create its Pods: .*exceeded quota`))
	},
	"the journal has what was created": func(f *Fixture) {
		settled(f, StatefulSet, "db")
		f.Expect(f.GC.Explain(f.Ctx, f.List(Pod)[0])).To(MatchRegexp(`was created at .*: the statefulset controller made it for StatefulSet`))
		f.Expect(f.Control().Metric(`envtest_gc_actions_total{action="updated"}`)).To(BeNumerically(">", 0))
	},
}

func TestWithTheDefaultsTheControllerToTurnOnIsNamed(t *testing.T) {
	f := given(t)
	job := f.Create(Job, "job")
	f.Expect(f.GC.Finish(f.Ctx, job, 0)).To(MatchError(ContainSubstring("the node controller is off")))
	for controller, o := range map[string]*Object{
		"job": job, "node": f.Create(Pod, "pod"), "persistentvolume-binder": f.Create(Claim, "claim"),
		"deployment": f.Create(Deployment, "web"), "disruption": f.Create(Budget, "web"),
	} {
		f.Expect(f.GC.Explain(f.Ctx, o)).To(ContainSubstring("The " + controller + " controller is off"))
	}
}

func TestTheFlagAndTheCommandFinishPods(t *testing.T) {
	f := shared.Fixture(t)
	kubeconfig := "--kubeconfig=" + f.Kubeconfig(t)
	refused := Command(t, "run", kubeconfig, "--finish-pods")
	f.Expect(refused.Status()).To(Equal(1))
	f.Expect(refused.Err.String()).To(ContainSubstring("the node controller is off"))
	Command(t, "run", kubeconfig, "--controllers=node", "--finish-pods=7").AwaitReady()
	ending, serving := f.Create(Pod, "ending", With(`spec: {restartPolicy: Never}`)), f.Create(Pod, "serving")
	f.Create(Pod, "exempt", With(`{metadata: {annotations: {envtest-gc.io/exit-code: none}}, spec: {restartPolicy: Never}}`))

	f.Expect(Command(t, "finish", "pod/exempt", "-n", f.Namespace.GetName(), "--exit-code=2", kubeconfig).Success()).To(HaveSuffix("has ended as Failed\n"))

	f.Expect(podStatus(f, ending).ContainerStatuses).To(ConsistOf(HaveField("State.Terminated.ExitCode", int32(7))))
	f.Expect(podStatus(f, serving).ContainerStatuses).To(ConsistOf(HaveField("RestartCount", BeZero())))
}
