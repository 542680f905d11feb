package cluster

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	authorizationMode = "authorization-mode"
	// accountAdmission refuses a Pod until its ServiceAccount exists. It is off, as in envtest, unless a controller makes those.
	accountAdmission = "ServiceAccount"
	// serviceRange is the half of the block for benchmarks that the Pods leave. The server dials a
	// Service that a webhook names, and envtest's 10.0.0.0/24 may be the user's own network.
	serviceRange = "198.19.0.0/16"
)

// flagPattern asks for a value, since a flag without one would take the next argument for it.
var flagPattern = regexp.MustCompile(`(?s)^--([[:alnum:]][\w-]*)=(.*)$`)

// reserved has the server's flags that the cluster relies on, each with the reason and the fix.
var reserved = map[string]string{
	"bind-address":             "use up's own --bind-address",
	"secure-port":              "use up's own --port",
	"cert-dir":                 ownCertificates,
	"tls-cert-file":            ownCertificates,
	"tls-private-key-file":     ownCertificates,
	"client-ca-file":           ownCertificates,
	"etcd-servers":             ownEtcd,
	"etcd-servers-overrides":   ownEtcd,
	"etcd-prefix":              ownEtcd,
	"etcd-cafile":              ownEtcd,
	"etcd-certfile":            ownEtcd,
	"etcd-keyfile":             ownEtcd,
	"enable-garbage-collector": "the collector needs it on, so leave it out",
	"admission-control":        "use --enable-admission-plugins and --disable-admission-plugins",
}

const (
	ownCertificates = `up makes the certificates, so leave it out, or start the server yourself and use "envtest-gc run"`
	ownEtcd         = `up keeps all data in one etcd of its own, so leave it out, or start the server yourself and use "envtest-gc run"`
)

// ServerArgs are a user's flags for kube-apiserver.
type ServerArgs []serverArg

type serverArg struct{ name, value string }

func (a serverArg) String() string { return "--" + a.name + "=" + a.value }

// ParseServerArgs refuses what is no flag, and a flag that would break the cluster. The rest is for
// the server to judge, since its flags differ by version.
func ParseServerArgs(texts []string) (ServerArgs, error) {
	var args ServerArgs
	for _, text := range texts {
		parts := flagPattern.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("--apiserver-arg %q is not of the form --name=value: write each flag as in --apiserver-arg=--profiling=true", text)
		}
		name := strings.ReplaceAll(parts[1], "_", "-") // As the server does.
		if advice, found := reserved[name]; found {
			return nil, fmt.Errorf("--apiserver-arg cannot set --%s: %s", name, advice)
		}
		args = append(args, serverArg{name, parts[2]})
	}
	if args.has(authorizationMode) && !args.lists(authorizationMode, "RBAC") && !args.lists(authorizationMode, "AlwaysAllow") {
		return nil, fmt.Errorf("--apiserver-arg gives an --%s that leaves the controllers no rights: add RBAC to it", authorizationMode)
	}
	return args, args.checkAPIs()
}

// checkAPIs reads --runtime-config as the server does. Without one of these APIs the server would
// never be ready, or a later step would get a bare "not found".
func (args ServerArgs) checkAPIs() error {
	settings := map[string]string{}
	for _, item := range args.items("runtime-config") {
		api, value, _ := strings.Cut(item, "=")
		api = strings.TrimSpace(api)
		if api == "v1" || api == "/v1" {
			api = "api/v1"
		}
		settings[api] = cmp.Or(strings.TrimSpace(value), "true")
	}
	for _, api := range []string{"api/v1", "apiextensions.k8s.io/v1", "authorization.k8s.io/v1", "coordination.k8s.io/v1", "rbac.authorization.k8s.io/v1"} {
		if on, err := strconv.ParseBool(cmp.Or(settings[api], settings["api/ga"], settings["api/all"])); err == nil && !on {
			return fmt.Errorf("--apiserver-arg switches off an API that the cluster needs: add %s=true to --runtime-config", api)
		}
	}
	return nil
}

// withDefaults returns the flags after those defaults that they do not replace. The server would add
// a repeated list to the first, so a default has to be left out to be replaced.
func (args ServerArgs) withDefaults(issuer string, haveAccounts bool) []string {
	all := slices.DeleteFunc(ServerArgs{
		{authorizationMode, "RBAC"},
		{"allow-privileged", "true"},
		{"service-cluster-ip-range", serviceRange},
		{"service-account-issuer", issuer},
		// Otherwise the server looks for a default route, and fails offline. The address is for
		// clients inside a cluster, and none run here.
		{"advertise-address", loopback.String()},
		{"endpoint-reconciler-type", "none"},
	}, func(a serverArg) bool {
		return args.has(a.name) || a.name == authorizationMode && args.has("authorization-config")
	})
	if !haveAccounts && !args.lists("enable-admission-plugins", accountAdmission) {
		all = append(all, serverArg{"disable-admission-plugins", accountAdmission})
	}
	var texts []string
	for _, a := range append(all, args...) {
		texts = append(texts, a.String())
	}
	return texts
}

func (args ServerArgs) has(name string) bool {
	return slices.ContainsFunc(args, func(a serverArg) bool { return a.name == name })
}

func (args ServerArgs) lists(name, item string) bool {
	return slices.Contains(args.items(name), item)
}

// items returns a list flag's items, from each time that it is given.
func (args ServerArgs) items(name string) []string {
	var items []string
	for _, a := range args {
		if a.name == name {
			items = append(items, strings.Split(a.value, ",")...)
		}
	}
	return items
}
