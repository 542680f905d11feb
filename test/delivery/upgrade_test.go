//go:build unix

package delivery

import (
	"bytes"
	"encoding/gob"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// The options that releases have stored in a folder for an IDE.
type (
	optionsOf3d07993 struct {
		Controllers       []string
		ConcurrentGCSyncs int
		ServerTimeout     time.Duration
	}
	optionsOf7aff0fc struct {
		Controllers       []string
		ConcurrentGCSyncs int
		ServerTimeout     time.Duration
		EtcdURL           string
		FinishPods        bool
		PodExitCode       int32
	}
)

// releasedFolder makes a folder as a release did, with a script in place of that release's binary.
func releasedFolder[Options any](u *user, dir string, options Options) {
	var settings bytes.Buffer
	u.Expect(gob.NewEncoder(&settings).Encode(struct {
		Sidecar        Options
		APIServer, Log string
		Standing       bool
	}{Sidecar: options, Log: filepath.Join(dir, "actions.log"), Standing: true})).To(Succeed())
	u.folderWith(dir, map[string]string{"kube-apiserver": "echo the old binary"})
	u.Expect(os.WriteFile(filepath.Join(dir, "settings"), settings.Bytes(), 0o600)).To(Succeed())
}

func TestVariablesThatAReleasePrintedGetTheNewBinary(t *testing.T) {
	u := newUser(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	cache, err := os.UserCacheDir()
	u.Expect(err).NotTo(HaveOccurred())
	fakes := u.folderWith(t.TempDir(), map[string]string{"kube-apiserver": `echo the server "$@"`})
	u.env = append(u.env, "HOME="+home, "XDG_CACHE_HOME=", "KUBEBUILDER_ASSETS="+fakes)
	first, second := filepath.Join(cache, "envtest-gc", "wrap-48f4fb32"), filepath.Join(cache, "envtest-gc", "wrap-eacf6562")
	releasedFolder(u, first, optionsOf3d07993{[]string{"default", "job"}, 20, 20 * time.Second})
	releasedFolder(u, second, optionsOf7aff0fc{[]string{"cluster"}, 20, 20 * time.Second, "", true, 7})

	for dir, flags := range map[string]string{first: "--controllers=default,job", second: "--controllers=cluster --finish-pods=7"} {
		standIn := filepath.Join(dir, "kube-apiserver")

		got := u.run(strings.Fields("wrap " + flags)...)

		u.Expect(got.Stdout).To(Equal("export TEST_ASSET_KUBE_APISERVER='" + standIn + "'\nexport ENVTEST_GC_WRAP_DIR='" + dir + "'\n"))
		u.Expect(u.finish(u.command(standIn, "--help"))).To(Equal(result{Stdout: "the server --help\n"}))
	}
	u.Expect(os.ReadDir(filepath.Dir(first))).To(HaveLen(2))
}
