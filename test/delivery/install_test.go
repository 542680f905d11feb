//go:build unix

package delivery

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
)

func TestInstallIntoAReadOnlyFolderAsAnOrdinaryUser(t *testing.T) {
	u := newUser(t)
	home, err := os.MkdirTemp("/tmp", "install-test-") //nolint:usetesting // Only this user may enter t.TempDir.
	u.Expect(err).NotTo(HaveOccurred())
	dir := u.folderWith(filepath.Join(home, "Application Support"), map[string]string{
		"etcd": "", "kube-apiserver": "", "envtest-gc": "echo an older version",
	})
	t.Cleanup(func() { _, _ = os.Chmod(dir, 0o755), os.RemoveAll(home) })
	content, err := os.ReadFile(binary)
	u.Expect(err).NotTo(HaveOccurred())
	download := filepath.Join(home, "download")
	u.Expect(os.WriteFile(download, content, 0o755)).To(Succeed())
	u.Expect([]error{os.Chmod(home, 0o755), os.Chmod(dir, 0o555)}).To(HaveEach(Succeed()))
	var ordinary *syscall.Credential
	if os.Geteuid() == 0 {
		const nobody = 65534
		ordinary = &syscall.Credential{Uid: nobody, Gid: nobody}
		u.Expect([]error{os.Chown(home, nobody, nobody), os.Chown(dir, nobody, nobody)}).To(HaveEach(Succeed()))
	}
	install := func(program string, args ...string) result {
		cmd := u.command(program, append([]string{"install"}, args...)...)
		cmd.Dir, cmd.SysProcAttr.Credential = home, ordinary
		cmd.Env = append(cmd.Env, "KUBEBUILDER_ASSETS="+dir, "HOME="+home, "XDG_CACHE_HOME=")
		return u.finish(cmd)
	}
	installed := filepath.Join(dir, "envtest-gc")

	u.Expect(install(download, dir)).To(Equal(result{Stdout: installed + "\n"}))
	u.Expect(install(installed)).To(Equal(result{Stdout: installed + "\n"}), "again, and over itself")

	copied, err := os.ReadFile(installed)
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(sha256.Sum256(copied)).To(Equal(sha256.Sum256(content)))
	u.Expect(os.Stat(dir)).To(HaveField("Mode()", os.ModeDir|0o555))
	u.Expect(os.ReadDir(dir)).To(HaveLen(3))
}

func TestInstallRefusesBadInput(t *testing.T) {
	u := newUser(t)
	onlyEtcd := u.folderWith(t.TempDir(), map[string]string{"etcd": ""})
	blocked := u.folderWith(t.TempDir(), map[string]string{"etcd": "", "kube-apiserver": ""})
	u.folderWith(filepath.Join(blocked, "envtest-gc"), map[string]string{"keep": ""})
	u.unsetenv("KUBEBUILDER_ASSETS")

	u.Expect(u.run("install")).To(beRefusal("KUBEBUILDER_ASSETS"))
	u.Expect(u.run("install", "Application", "Support")).To(beRefusal("quote"))
	u.Expect(u.run("install", filepath.Join(u.tmp, "absent"))).To(beRefusal("absent", "no such file", "setup-envtest"))
	u.Expect(u.run("install", u.tmp)).To(beRefusal("no executable etcd"))
	u.Expect(u.run("install", onlyEtcd)).To(beRefusal("no executable kube-apiserver"))
	u.Expect(u.run("install", blocked)).To(beRefusal("cannot write"))

	u.Expect(os.ReadDir(blocked)).To(HaveLen(3))
	u.expectNothingLeft()
}
