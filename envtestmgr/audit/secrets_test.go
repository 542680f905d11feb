package audit_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

func TestAnErrorHasNoSecret(t *testing.T) {
	t.Parallel()
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": "opensesame"}}
	subject, cause := newSubject(t, operator{needs: []client.Object{login}, live: sound.live}), errors.New("cannot log in with opensesame")
	subject.Steps = []audit.Step{func(context.Context, client.Client) error { return cause }}
	NewWithT(t).Expect(audit.Run(t.Context(), gc, cfg, subject)).Error().To(And(MatchError(cause), MatchError(HaveSuffix("cannot log in with <secret>"))))
}

func TestAFindingHasNoSecretThatNoSnapshotHasRead(t *testing.T) {
	t.Parallel()
	subject := newSubject(t, operator{live: func(t *turn) error {
		login := &corev1.Secret{ObjectMeta: t.named(), StringData: map[string]string{"password": "swordfish9"}}
		return errors.Join(client.IgnoreAlreadyExists(t.Create(t, login)), errors.New("cannot log in with swordfish9"))
	}})
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(ConsistOf(And(saying("cannot log in with <secret>"), Not(saying("swordfish9")))))
}
