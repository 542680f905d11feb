package controllers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// sparingSecrets returns a client that only pretends to delete the Secrets which spares picks.
func sparingSecrets(client kubernetes.Interface, spares func(namespace, name string) bool) kubernetes.Interface {
	return sparingClient{client, sparingCore{client.CoreV1(), spares}}
}

type sparingClient struct {
	kubernetes.Interface
	core sparingCore
}

func (c sparingClient) CoreV1() coreclient.CoreV1Interface { return c.core }

type sparingCore struct {
	coreclient.CoreV1Interface
	spares func(namespace, name string) bool
}

func (c sparingCore) Secrets(namespace string) coreclient.SecretInterface {
	return sparedSecrets{c.CoreV1Interface.Secrets(namespace), func(name string) bool { return c.spares(namespace, name) }}
}

type sparedSecrets struct {
	coreclient.SecretInterface
	spares func(name string) bool
}

func (s sparedSecrets) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	if s.spares(name) {
		return nil
	}
	return s.SecretInterface.Delete(ctx, name, options)
}
