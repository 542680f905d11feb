// Package trial owns what all checks of one audit have in common: the steps of a run, the clean
// runs, and the rule that a difference is blamed on a misfortune only if it is in none of those, and repeats.
package trial

import (
	"context"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// progressInterval is how often a long check says how far it has come.
const progressInterval = 5 * time.Second

// Trial is one subject's.
type Trial struct {
	Stage  *life.Stage
	Report *report.Report
	Output io.Writer

	// Steps are the operator's start, the creations, the subject's own and the deletion. Created is the audited object's.
	Steps   []Step
	Created int
	Clean   CleanRuns

	check    string
	runs     int
	lastSaid time.Time
}

// Check runs one, and says how that went.
func (t *Trial) Check(ctx context.Context, name string, check func(context.Context) error) error {
	began, before := time.Now(), t.Report.Count()
	t.check, t.runs, t.lastSaid = name, 0, began
	if err := check(ctx); err != nil {
		return err
	}
	t.say("%s: %s in %.1f s, %s", name, count(t.runs, "run"), time.Since(began).Seconds(), count(t.Report.Count()-before, "finding"))
	return nil
}

// Plan sets the steps.
func (t *Trial) Plan(own []Step) {
	objects, audited := t.Stage.Objects, t.Stage.Audited()
	t.Steps = []Step{{Name: "starting"}}
	if len(objects) > 1 {
		t.Steps = append(t.Steps, Step{"creating the other objects", Create(objects[:len(objects)-1]...)})
	}
	t.Created = len(t.Steps)
	t.Steps = append(t.Steps, Step{"creating " + NameOf(audited), Create(audited)})
	t.Steps = append(append(t.Steps, own...), Step{"deleting " + NameOf(audited), Remove(audited, metav1.DeletePropagationBackground)})
}

// Deletion is the number of the last step.
func (t *Trial) Deletion() int { return len(t.Steps) - 1 }

// TakeStep is [Take] for one of the plan, which waits for the clock if the first clean run had to.
func (t *Trial) TakeStep(ctx context.Context, r *life.Run, n int) error {
	err := Take(ctx, r, t.Steps[n])
	if err == nil && t.Clean.needsClock[n] {
		_, err = r.AwaitClock(ctx)
	}
	return err
}

// TakeUpTo takes each step before end.
func (t *Trial) TakeUpTo(ctx context.Context, r *life.Run, end int) error {
	for n := range end {
		if err := t.TakeStep(ctx, r, n); err != nil {
			return err
		}
	}
	return nil
}

// Live makes one run. A step that fails there with no misfortune, as it did not in the first, is a race.
func (t *Trial) Live(ctx context.Context, conditions life.Conditions, script func(context.Context, *life.Run) error) error {
	if t.runs++; time.Since(t.lastSaid) > progressInterval {
		t.lastSaid = time.Now()
		t.say("%s: run %d", t.check, t.runs)
	}
	conditions.MaxWrites = t.Clean.maxWrites()
	return t.Stage.Live(ctx, conditions, func(ctx context.Context, r *life.Run) error {
		err := script(ctx, r)
		if IsTrouble(err) && len(t.Clean.Runs) > 0 && ctx.Err() == nil {
			t.Report.Add(report.Finding{
				ID: report.Race + "/error", Problem: "a run with no misfortune fails, and an earlier one did not",
				Details: TroubleOf(r, err), Timeline: r.Timeline(),
			})
			return nil
		}
		return err
	})
}

func (t *Trial) say(format string, args ...any) {
	_, _ = fmt.Fprintln(t.Output, "audit:", report.Printable(t.Stage.Secrets.Redact(fmt.Sprintf(format, args...))))
}

// Note says what is true and harmless, once.
func (t *Trial) Note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); t.Report.IsNews(state.Mask(text)) {
		t.say("note: %s", text)
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
