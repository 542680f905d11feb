package state_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// run is a snapshot of objects in YAML. One is a Site named blog, and the operator's, unless it says otherwise.
func run(objects ...string) (s state.Snapshot) {
	for _, text := range objects {
		if effect, is := strings.CutPrefix(text, "effect "); is {
			s.Effects = append(s.Effects, effect)
			continue
		}
		o := state.Object{Unstructured: &unstructured.Unstructured{Object: map[string]any{}}, Maker: state.Operator}
		if rest, is := strings.CutPrefix(text, "theirs "); is {
			text, o.Maker = rest, state.Others
		}
		if err := yaml.Unmarshal([]byte("{"+text+"}"), &o.Object); err != nil {
			panic(err)
		}
		if o.GetKind() == "" {
			o.SetKind("Site")
		}
		if o.GetName() == "" {
			o.SetName("blog")
		}
		o.Resource = schema.GroupVersionResource{Resource: strings.ToLower(o.GetKind()) + "s"}
		s.Objects, s.Seen = append(s.Objects, o), append(s.Seen, o.Ref())
	}
	return s
}

func thrice(s state.Snapshot) []state.Snapshot { return []state.Snapshot{s, s, s} }

// each has a run for each value.
func each(format string, values ...string) (runs []state.Snapshot) {
	for _, value := range values {
		runs = append(runs, run(strings.Split(strings.ReplaceAll(format, "$", value), "|")...))
	}
	return runs
}

func describe(differences []state.Difference, secrets *state.Secrets) string {
	var lines []string
	for _, d := range differences {
		lines = append(lines, d.Describe(secrets, "otherwise"))
	}
	return strings.Join(lines, "\n")
}

func written(ours, theirs string) string {
	return fmt.Sprintf(`managedFields: [{manager: operator, fieldsV1: {%s}}, {manager: envtest-gc, fieldsV1: {%s}}]`, ours, theirs)
}

func TestTheRulesOfComparison(t *testing.T) {
	generated := `metadata: {name: blog-$, generateName: blog-}|kind: Pod, spec: {from: blog-$}`
	scaled := `metadata: {` + written(`"f:spec": {"f:size": {}}`, `"f:spec": {"f:volume": {}}, "f:status": {}`) + `}, spec: {size: $, volume: v$}, status: {ready: $}`
	labelled := `theirs metadata: {labels: {a: a$, b: b$}, ` + written(`"f:metadata": {"f:labels": {"f:a": {}}}`, `"f:spec": {}`) + `}, spec: {node: n$}`
	keyed := `metadata: {` + written(`"f:spec": {"f:ports": {'k:{"port":80}': {}}}`, `"f:spec": {"f:ports": {'k:{"port":81}': {}}}`) + `}, spec: {ports: [{port: 80, to: $}, {port: 81, to: $}]}`
	for name, c := range map[string]struct {
		clean []state.Snapshot
		other state.Snapshot
		want  string
	}{
		"another value":       {thrice(run(`spec: {size: 1}`)), run(`spec: {size: 2}`), `Site blog: .spec.size is "2", and is "1" otherwise`},
		"a missing object":    {thrice(run(`spec: {size: 1}`)), run(), `Site blog is missing, and is there otherwise`},
		"an extra field":      {thrice(run(``)), run(`status: {error: bad}`), `Site blog: .status.error is "bad", and is absent otherwise`},
		"bookkeeping":         {thrice(run(`metadata: {uid: a, generation: 1}`)), run(`metadata: {uid: b, generation: 5}`), ``},
		"a deletion":          {thrice(run(``)), run(`metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`), `Site blog: .metadata.deletionTimestamp is "set", and is absent otherwise`},
		"times":               {thrice(run(`spec: {at: "on 2026-01-01T10:00:00Z"}`)), run(`spec: {at: "on 2027-02-02 11:11:11.5 +0100 CET"}`), ``},
		"a missing time":      {thrice(run(`spec: {at: "2026-01-01T10:00:00Z"}`)), run(``), `Site blog: .spec.at is missing, and is "<time>" otherwise`},
		"UIDs":                {thrice(run(`spec: {of: aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa}`)), run(`spec: {of: bbbbbbbb-aaaa-aaaa-aaaa-aaaaaaaaaaaa}`), ``},
		"addresses":           {thrice(run(`spec: {a: 10.0.0.1, b: "fd00::1", nodePort: 1}`)), run(`spec: {a: 10.0.0.9, b: "fd00::a:2", nodePort: 2}`), ``},
		"what varies":         {each(`spec: {token: $}`, "a", "b", "c"), run(`spec: {token: d}`), ``},
		"what varies, absent": {each(`spec: {token: $}`, "a", "b", "c"), run(``), `Site blog: .spec.token is missing, and is "a" otherwise`},
		"generated names":     {each(generated, "aaa", "aaa", "aaa"), each(generated, "eee")[0], ``},
		"made-up names":       {each(`metadata: {name: blog-$-data}|kind: Pod, spec: {from: blog-$-data}`, "a1", "a2", "a3"), each(`metadata: {name: blog-$-data}|kind: Pod, spec: {from: blog-$-data}`, "a4")[0], ``},
		"a made-up duplicate": {each(`metadata: {name: blog-$}`, "a1", "a2", "a3"), run(`metadata: {name: blog-a4}`, `metadata: {name: blog-a5}`, `metadata: {name: blog-a6}`), `there are 3 of Site blog-*, and 1 otherwise`},
		"Kubernetes' fields":  {each(scaled, "1", "1", "1"), each(scaled, "2")[0], `Site blog: .spec.size is "2", and is "1" otherwise`},
		"its elements":        {each(keyed, "1", "1", "1"), each(keyed, "2")[0], `Site blog: .spec.ports[0].to is "2", and is "1" otherwise`},
		"its objects":         {each(labelled, "1", "1", "1"), each(labelled, "2")[0], `Site blog: .metadata.labels.a is "a2", and is "a1" otherwise`},
		"a lost edit of one":  {each(labelled, "1", "1", "1"), run(), `Site blog: .metadata.labels.a is not written, and is "a1" otherwise`},
		"lists with keys":     {thrice(run(`spec: {env: [{name: a}, {name: b}]}, metadata: {finalizers: [p, q]}`)), run(`spec: {env: [{name: b}, {name: a}]}, metadata: {finalizers: [q, p]}`), ``},
		"lists without":       {thrice(run(`spec: {args: [a, b]}`)), run(`spec: {args: [a, c]}`), `Site blog: .spec.args[1] is "c", and is "b" otherwise`},
		"a False condition":   {thrice(run(``)), run(`status: {conditions: [{type: Failed, status: "False"}]}`), ``},
		"a True one":          {thrice(run(`status: {conditions: [{type: Ready, status: "True"}]}`)), run(`status: {conditions: [{type: Ready, status: "False"}]}`), `Site blog: .status.conditions[Ready] is missing, and is there otherwise`},
		"a current status":    {thrice(run(`metadata: {generation: 1}, status: {observedGeneration: 1}`)), run(`metadata: {generation: 3}, status: {observedGeneration: 3}`), ``},
		"a stale one":         {thrice(run(`metadata: {generation: 1}, status: {observedGeneration: 1}`)), run(`metadata: {generation: 3}, status: {observedGeneration: 1}`), `Site blog: .status.observedGeneration is "stale", and is "current" otherwise`},
		"effects":             {thrice(run(`effect a`, `effect b`)), run(`effect a`, `effect a`, `effect c`), `the effect "b" is missing, and is there otherwise`},
		"a race":              {[]state.Snapshot{run(``), run(), run(``)}, run(), ``},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(describe(state.Learn(c.clean).Compare(c.other), &state.Secrets{})).To(Equal(c.want))
		})
	}
}

func TestCleanRunsThatDisagreeAreARace(t *testing.T) {
	repeating := run(`effect a`)
	repeating.Earlier = repeating.Effects
	for name, c := range map[string]struct {
		clean    []state.Snapshot
		doubtful bool
		want     string
	}{
		"a value by lot":       {each(`spec: {v: $}`, "a", "b", "c"), false, ``},
		"one from the clock":   {each(`spec: {v: $}`, "a", "a", "b"), true, ``},
		"one that comes back":  {each(`spec: {v: $}`, "a", "b", "a"), true, `Site blog: .spec.v is "a" in some clean runs, and "b" in others`},
		"an object in some":    {[]state.Snapshot{run(`spec: {v: 1}`), run(), run()}, true, `Site blog is there in 1 of 3 clean runs`},
		"an effect in some":    {[]state.Snapshot{run(`effect a`), run()}, true, `the effect "a" is there in 1 of 2 clean runs`},
		"one that is a repeat": {[]state.Snapshot{repeating, run()}, false, ``},
	} {
		t.Run(name, func(t *testing.T) {
			g, baseline := NewWithT(t), state.Learn(c.clean)
			g.Expect(describe(baseline.Races(), &state.Secrets{})).To(Equal(c.want))
			g.Expect(baseline.Doubtful()).To(Equal(c.doubtful))
		})
	}
}

func TestWhatEachFiringOfATimerChangesIsExcused(t *testing.T) {
	clean := run(`status: {beats: 20, phase: Up}`)
	clean.Before = new(run(`status: {beats: 19, phase: Up}`))
	NewWithT(t).Expect(describe(state.Learn(thrice(clean)).Compare(run(`status: {beats: 21, phase: Down}`)), &state.Secrets{})).
		To(Equal(`Site blog: .status.phase is "Down", and is "Up" otherwise`))
}

func TestEditsMaskNothing(t *testing.T) {
	s := run(`spec: {at: "2026-01-01T10:00:00Z", env: [{name: a}, {name: b}]}`, `spec: {at: "2026-01-01T10:00:01Z", env: [{name: b}, {name: a}]}`)
	NewWithT(t).Expect(describe(state.Edits(s.Objects[0], s.Objects[1]), &state.Secrets{})).To(Equal(
		`Site blog: .spec.at is "2026-01-01T10:00:01Z", and is "2026-01-01T10:00:00Z" otherwise` + "\n" +
			`Site blog: the order of .spec.env is "b, a", and is "a, b" otherwise`))
}

func TestASecretsDataIsNeverShown(t *testing.T) {
	g, secrets := NewWithT(t), &state.Secrets{}
	padding := strings.Repeat("x", 55) // The value is cut within the password.
	clean := run(`kind: Secret, metadata: {labels: {app: shop}}, data: {type: c2hvcA==, pin: MQ==, password: aHVudGVyMmh1bnRlcjI=}`, `spec: {url: `+padding+`hunter2hunter2}`, `effect log in with hunter2hunter2`)
	secrets.Note(clean.Objects[0])
	differences := state.Learn(thrice(clean)).Compare(run(`kind: Secret, metadata: {labels: {app: shop}}, data: {type: c2hvcA==, pin: Mg==}`, ``))
	g.Expect(differences).To(HaveLen(4))
	g.Expect(secrets.Redact("shop hunter2hunter2")).To(Equal("shop <secret>"))
	for _, d := range differences {
		g.Expect(d.Describe(secrets, "") + d.ID(secrets)).NotTo(MatchRegexp(`hunt|aHVu|MQ==|Mg==`))
	}
}
