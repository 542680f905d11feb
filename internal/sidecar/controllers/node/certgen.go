package node

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/pkg/fieldpath"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"
)

// Many charts have a hook run kube-webhook-certgen, and then mount the Secret that it makes.
// Its arguments say all that it does, so it is the one container whose work is pretended too.
var certgenImage = regexp.MustCompile(`(^|/)kube-webhook-certgen([:@][^/]*)?$`)

// certgenOrder is what "kube-webhook-certgen create" is asked for.
type certgenOrder struct {
	namespace, name        string
	hosts                  string
	caKey, certKey, keyKey string
	secretType             string
}

// makeCertificates does the work of a Pod that is about to succeed. A Secret that exists stays as it is.
func (c *Controller) makeCertificates(ctx context.Context, pod *corev1.Pod) error {
	for _, container := range pod.Spec.Containers {
		order, asked := certgenOrderOf(pod, container)
		if !asked {
			continue
		}
		// A scope knows its work by the first request, and the Secret may be outside it.
		live, err := c.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil || live.ResourceVersion != pod.ResourceVersion { // The write of its status will conflict.
			return err
		}
		secrets := c.Client.CoreV1().Secrets(order.namespace)
		_, err = secrets.Get(ctx, order.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			var made *corev1.Secret
			if made, err = order.secret(); err == nil {
				_, err = secrets.Create(ctx, made, metav1.CreateOptions{})
			}
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			// Not wrapped, since the loop takes "not found" and "conflict" for news of the Pod, and would not try again.
			return fmt.Errorf("cannot make the Secret %s/%s: %s", order.namespace, order.name, err.Error())
		}
	}
	return nil
}

func certgenOrderOf(pod *corev1.Pod, container corev1.Container) (order certgenOrder, asked bool) {
	if !certgenImage.MatchString(container.Image) {
		return order, false
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.StringVar(&order.namespace, "namespace", "", "")
	flags.StringVar(&order.name, "secret-name", "", "")
	flags.StringVar(&order.secretType, "secret-type", "", "")
	flags.StringVar(&order.hosts, "host", "", "")
	flags.StringVar(&order.caKey, "ca-name", "ca", "")
	flags.StringVar(&order.certKey, "cert-name", "cert", "")
	flags.StringVar(&order.keyKey, "key-name", "key", "")
	err := flags.Parse(expandedArgs(pod, container))
	return order, err == nil && flags.Arg(0) == "create" && order.namespace != "" && order.name != "" && order.hosts != ""
}

// expandedArgs fills in the variables that the Pod's own fields define.
func expandedArgs(pod *corev1.Pod, container corev1.Container) (args []string) {
	variables := map[string]string{}
	valueOf := expansion.MappingFuncFor(variables)
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			variables[variable.Name] = expansion.Expand(variable.Value, valueOf)
		} else if field := variable.ValueFrom.FieldRef; field != nil {
			variables[variable.Name], _ = fieldpath.ExtractFieldPathAsString(pod, field.FieldPath) // Only metadata can name a Secret.
		}
	}
	for _, arg := range container.Args {
		args = append(args, expansion.Expand(arg, valueOf))
	}
	return args
}

func (o certgenOrder) secret() (*corev1.Secret, error) {
	hosts := strings.Split(o.hosts, ",")
	chain, key, err := cert.GenerateSelfSignedCertKey(hosts[0], nil, hosts[1:])
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: o.name},
		Type:       corev1.SecretType(o.secretType),
		Data:       map[string][]byte{o.caKey: chain, o.certKey: chain, o.keyKey: key}, // The chain ends with its CA.
	}, err
}
