package controllers

import (
	"context"
	"encoding/json"
	"fmt"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/utils/ptr"
)

const tokenSeconds = 10 * 365 * 24 * 60 * 60

func buildTokens(ctx context.Context, e Env) (Runner, error) {
	tokens := trimmedInformerOf(e, secrets.String(), func(o runtime.Object) {
		if secret := o.(*corev1.Secret); secret.Type != corev1.SecretTypeServiceAccountToken {
			secret.Data, secret.Annotations = nil, nil
		}
	}, corelisters.NewSecretLister)
	client := sparingSecrets(e.Client, func(namespace, name string) bool {
		token, err := tokens.lister.Secrets(namespace).Get(name)
		return err == nil && e.SparesFrom(token.UID, corev1.Resource("serviceaccounts"), namespace, token.Annotations[corev1.ServiceAccountNameKey])
	})
	c, err := serviceaccount.NewTokensController(klog.FromContext(ctx), e.serviceAccounts(), tokens, client,
		serviceaccount.TokensControllerOptions{TokenGenerator: tokenRequests{e.Client}, RootCA: e.RootCA})
	return workers(c.Run, 1), err
}

// tokenRequests has the server sign each token, since the sidecar does not have
// its key. Like a legacy token, one works for as long as its Secret exists.
type tokenRequests struct{ client kubernetes.Interface }

func (t tokenRequests) GenerateToken(ctx context.Context, _ *jwt.Claims, privateClaims any) (string, error) {
	var legacy struct {
		Namespace string `json:"kubernetes.io/serviceaccount/namespace"`
		Account   string `json:"kubernetes.io/serviceaccount/service-account.name"`
		Secret    string `json:"kubernetes.io/serviceaccount/secret.name"`
	}
	payload, err := json.Marshal(privateClaims)
	if err == nil {
		err = json.Unmarshal(payload, &legacy)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read a token's claims: %w", err)
	}
	request, err := t.client.CoreV1().ServiceAccounts(legacy.Namespace).CreateToken(ctx, legacy.Account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: ptr.To[int64](tokenSeconds),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: legacy.Secret},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}
