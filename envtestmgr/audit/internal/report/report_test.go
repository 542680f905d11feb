package report_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
)

func filled(t *testing.T, accept, only string) *report.Report {
	r, err := report.New(strings.Fields(accept), strings.Fields(only))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	r.Add(report.Finding{ID: "race/a"})
	r.Add(report.Finding{ID: "crash/b", Causes: []string{"b", "c"}})
	r.Add(report.Finding{ID: "crash/b"})
	r.Add(report.Finding{ID: "stale/c", Causes: []string{"c"}})
	r.Add(report.Finding{ID: "stale/d", Causes: []string{"c", "d"}})
	return r
}

func asItIs(text string) string { return text }

func TestFindingsAreMergedAcceptedAndChosen(t *testing.T) {
	for _, c := range []struct{ accept, only, want, notes string }{
		{"", "", "race/a crash/b+stale/c stale/d", ""},
		{"crash/b race", "", "stale/d", "accepted: race/a; accepted: crash/b"},
		{"stale/c stale/gone", "", "race/a stale/d", "accepted: crash/b; in Accept, and not found: stale/gone"},
		{"crash/gone", "stale/d", "race/a stale/d", "found, and not in Only: crash/b"},
		{"", "stale", "race/a crash/b+stale/c stale/d", ""},
	} {
		findings, notes := filled(t, c.accept, c.only).Findings(asItIs)
		var ids []string
		for _, f := range findings {
			ids = append(ids, strings.Join(append([]string{f.ID}, f.Also...), "+"))
		}
		NewWithT(t).Expect([]string{strings.Join(ids, " "), strings.Join(notes, "; ")}).To(Equal([]string{c.want, c.notes}), "%+v", c)
	}
}

func TestACheckRunsUntilOnlyHasWhatItAsksFor(t *testing.T) {
	g, r := NewWithT(t), filled(t, "", "crash/b stale/e rest")
	g.Expect([]bool{r.Wants("crash"), r.Wants("stale"), r.Wants("rest"), r.Wants("delete")}).To(Equal([]bool{false, true, true, false}))
	g.Expect(filled(t, "repair", "").Wants("repair")).To(BeFalse())
	_, err := report.New(nil, []string{"crsh"})
	g.Expect(err).To(MatchError(ContainSubstring(`"crsh" in Accept or Only is no check`)))
	g.Expect(report.New([]string{"clean/unrest"}, nil)).Error().To(MatchError(ContainSubstring("cannot be accepted")))
}

func TestAUsersTextStaysText(t *testing.T) {
	r, _ := report.New(nil, nil)
	r.Add(report.Finding{ID: "rest/a", Details: []string{"\x1b[2J\nhunter2"}, Timeline: []string{strings.Repeat("x", 158) + "hunter2"}})
	findings, _ := r.Findings(strings.NewReplacer("hunter2", "<secret>").Replace)
	NewWithT(t).Expect(findings[0].Details).To(Equal([]string{`\x1b[2J\n<secret>`}))
	NewWithT(t).Expect(findings[0].Timeline).To(HaveExactElements(HaveSuffix("x<s…")))
}

func TestWhatDidNotRepeatGivesWayOnceItDoes(t *testing.T) {
	r := filled(t, "", "")
	r.Add(report.Finding{ID: "race/e", Causes: []string{"e"}, Once: true})
	r.Add(report.Finding{ID: "stale/e", Causes: []string{"e"}})

	findings, _ := r.Findings(asItIs)

	NewWithT(t).Expect(findings).To(And(ContainElement(HaveField("ID", "stale/e")), Not(ContainElement(HaveField("ID", "race/e")))))
}
