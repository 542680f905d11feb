package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestSettleFollowsACascadeAcrossControllers(t *testing.T) {
	f := given(t)
	root := f.Create(ClusterRole, Unique("root"))
	chain := []*Object{root}
	for i := range 12 {
		chain = append(chain, f.Create([]Kind{ConfigMap, Claim, Secret}[i%3], fmt.Sprint("link-", i), OwnedBy(chain[i])))
	}
	owned := f.InNewNamespace()
	f.SetOwners(owned.Namespace, root.Reference())
	claim := owned.Create(Claim, "claim")
	volume := f.Create(Volume, Unique("volume"), OwnedBy(owned.Namespace))

	f.Delete(root, Background)
	f.Settle()

	f.ExpectState(Gone, append(chain, owned.Namespace, claim, volume)...)
}

func TestSettleIsNotStarvedByOtherCallersOrByIdleWrites(t *testing.T) {
	f := given(t)
	f.Create(ConfigMap, "waiting", Referring(referenceTo(NewKind(), "owner")))
	ctx, stopNoise := context.WithCancel(f.Ctx)
	defer stopNoise()
	var noise, callers errgroup.Group
	for range 2 {
		noise.Go(func() error {
			for ctx.Err() == nil {
				owner, err := f.TryCreate(ConfigMap, Unique("noise"))
				if err == nil {
					_, err = f.TryCreate(Secret, Unique("noise"), OwnedBy(owner))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		noise.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = f.GC.Settle(f.Ctx)
			}
			return err
		})
	}

	for range 16 {
		owner := f.Create(ConfigMap, Unique("owner"))
		child := f.Create(Secret, Unique("child"), OwnedBy(owner))
		callers.Go(func() error {
			if err := f.TryDelete(owner, Foreground); err != nil {
				return err
			}
			if err := f.GC.Settle(f.Ctx); err != nil {
				return err
			}
			if f.Get(child) != nil || f.Get(owner) != nil {
				return fmt.Errorf("%s or its child outlived Settle", owner)
			}
			return nil
		})
	}

	f.Expect(callers.Wait()).To(Succeed())
	stopNoise()
	f.Expect(noise.Wait()).To(Succeed())
}

func TestSettleNamesWhatAWebhookRefuses(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	child, claim := f.Create(Secret, "child", OwnedBy(owner)), f.Create(Claim, "claim")
	f.Delete(f.Create(ConfigMap, "unrelated", Held), Background)
	webhook := f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
		if request.UserInfo.Username == "admin" {
			return ""
		}
		return "not today"
	})

	f.Delete(owner, Background)
	f.Delete(claim, Background)
	err := f.GC.Settle(f.Ctx)

	f.Expect(err).To(MatchError(And(
		MatchRegexp(`Secret .*/child .*cannot delete it.*not today`),
		MatchRegexp(`PersistentVolumeClaim .*/claim .*cannot update it.*not today`),
		Not(ContainSubstring("unrelated")))))
	webhook.Decide(Allow)
	f.Settle()
	f.ExpectState(Gone, child, claim)
}

func TestSettleNamesWhatItWasWaitingForWhenTimeRunsOut(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	f.Create(Secret, "child", OwnedBy(owner))
	webhook := f.Webhook(Hang(RefuseDeletes(Secret, "never sent")))
	f.Delete(owner, Background)
	webhook.AwaitHanging()

	ctx, cancel := context.WithTimeout(f.Ctx, 2*time.Second)
	defer cancel()
	err := f.GC.Settle(ctx)

	f.Expect(err).To(MatchError(context.DeadlineExceeded))
	f.Expect(err).To(MatchError(MatchRegexp(`(?s)time ran out.*Secret .*/child .*has not answered`)))
}
