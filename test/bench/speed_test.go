//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func BenchmarkStart(b *testing.B) {
	a := newArena(b)
	start, ready, memory, private := samples{}, samples{}, samples{}, samples{}
	for range 15 {
		for _, contender := range []string{sidecar, tuned} {
			a.run(contender, func(p *Process, firstDeletion time.Duration) {
				start.add(contender, ms(firstDeletion))
				memory.add(contender, a.residentMB(p))
				private.add(contender, a.privateMB(p))
			})
		}
		var p *Process
		ready.add(sidecar, timed(func() { p = a.start(sidecar).AwaitReady() }))
		stop(p)
	}
	ready[tuned] = start[tuned] // It deletes nothing until it has every kind.
	report(b, "process start to first deletion", "ms", start, tuned, noTarget)
	report(b, "process start to every kind listed", "ms", ready, tuned, 1)
	report(b, "resident memory, idle", "MB", memory, tuned, 0.65)
	report(b, "of that, not mapped from the program's file", "MB", private, tuned, noTarget)
}

func BenchmarkCascade(b *testing.B) {
	a := newArena(b)
	background, foreground, newCRD, settle := samples{}, samples{}, samples{}, samples{}
	for range 3 {
		for _, contender := range []string{sidecar, tuned} {
			a.run(contender, func(*Process, time.Duration) {
				for range 50 {
					background.add(contender, a.cascade(Background))
					foreground.add(contender, a.cascade(Foreground))
				}
			})
		}
	}
	a.run(sidecar, func(*Process, time.Duration) {
		a.settleAndGet(settle)
		for range 15 {
			newCRD.add(sidecar, a.firstCascadeOfANewCRD())
		}
	})
	a.run(tuned, func(*Process, time.Duration) { newCRD.add(tuned, a.firstCascadeOfANewCRD()) })
	newCRD["background delete"] = background[sidecar]

	report(b, "background delete, one child", "ms", background, tuned, 1)
	report(b, "foreground delete, one child", "ms", foreground, tuned, 1)
	report(b, "first cascade of a new CRD", "ms", newCRD, "background delete", 3)
	report(b, "first cascade of a new CRD", "ms", newCRD, tuned, noTarget)
	report(b, "Settle with nothing to do", "ms", settle, "one GET", 3)
}

func (a arena) firstCascadeOfANewCRD() float64 {
	widget := NewKind()
	a.InstallCRD(widget)
	owner := a.Create(widget, "owner")
	return ms(a.timeUntilGone(a.Create(Secret, Unique("child"), OwnedBy(owner)), func() { a.Delete(owner, Background) }))
}

func BenchmarkNamespace(b *testing.B) {
	const byHand = "its three writes by hand"
	a := newArena(b)
	s := samples{}
	for range 3 {
		a.run(sidecar, func(*Process, time.Duration) {
			for range 15 {
				s.add(sidecar, a.namespaceOfTen())
			}
		})
		for range 15 {
			s.add(byHand, a.namespaceOfTenByHand())
		}
	}
	for _, contender := range []string{tuned, stock} {
		a.run(contender, func(*Process, time.Duration) { s.add(contender, a.namespaceOfTen()) })
	}
	report(b, "namespace with 10 objects", "ms", s, byHand, noTarget)
	report(b, "namespace with 10 objects", "ms", s, tuned, 0.01)
	report(b, "namespace with 10 objects", "ms", s, stock, 0.02)
}

func BenchmarkManyChildren(b *testing.B) {
	const count = 2000
	a := newArena(b)
	s := samples{}
	for range 5 {
		for _, contender := range []string{sidecar, nobody, tuned} {
			a.run(contender, func(*Process, time.Duration) {
				f := a.InNewNamespace()
				owner := f.Create(ConfigMap, "owner")
				a.inParallel(count-1, func(i int) error {
					_, err := f.TryCreate(Secret, fmt.Sprint("child-", i), OwnedBy(owner))
					return err
				})
				last := f.Create(Secret, fmt.Sprint("child-", count-1), OwnedBy(owner))
				time.Sleep(rest)
				s.add(contender, ms(a.timeDeletions(last, "", count, func() {
					f.Delete(owner, Background)
					if contender == nobody {
						a.inParallel(count, func(i int) error {
							return f.Typed.CoreV1().Secrets(owner.GetNamespace()).Delete(f.Ctx, fmt.Sprint("child-", i), metav1.DeleteOptions{})
						})
					}
				})))
			})
		}
	}
	s["deleting them directly"] = s[nobody]
	report(b, "2,000 children", "ms", s, "deleting them directly", 1.2)
	report(b, "2,000 children", "ms", s, tuned, 1)
}
