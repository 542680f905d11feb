package wrap

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
)

// loggedFolder returns a folder with one started control plane, and that sidecar's log.
func loggedFolder(t *testing.T) (*Folder, *actionLog) {
	t.Helper()
	f := &Folder{settings: settings{Log: filepath.Join(t.TempDir(), "log")}}
	log, err := openLog(f.settings.Log, "1234")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(log.close)
	log.write(kindStarted, "A control plane is starting.")
	return f, log
}

func TestGoodRunIsSilentAndLeavesNoLog(t *testing.T) {
	g := NewWithT(t)
	f, log := loggedFolder(t)
	logr.New(sink{log}).V(1).Info("Deleted a.", "action", "deleted")
	log.close()

	g.Expect(f.Report(false)).To(BeEmpty())
	g.Expect(f.LogPath()).NotTo(BeAnExistingFile())
}

func TestFailedRunGetsWarningsCountsAndTheLog(t *testing.T) {
	g := NewWithT(t)
	f, log := loggedFolder(t)
	logger := logr.New(sink{log})
	logger.V(1).Info("Deleted a.", "action", "deleted")
	logger.V(1).Info("Deleted b\tc\nd.", "action", "deleted")
	logger.V(1).Info("Released e.", "action", "finalizer-removed")
	logger.V(2).Info("Upstream's chatter.", "action", "deleted")
	logger.Info("Warning: odd \x1b[31mname.")
	logger.Info("Warning: odd \x1b[31mname.")

	lines, planeFailed, err := f.Report(true)

	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(planeFailed).To(BeFalse())
	g.Expect(lines).To(HaveExactElements(
		"warning: odd  [31mname. [wrap:1234]",
		"the command failed, and in 1 control plane the collector deleted 2 objects, and removed 0 owner references and 1 finalizer",
		ContainSubstring("foregroundDeletion"),
		"the log is in "+f.LogPath(),
	))
	g.Expect(f.LogPath()).To(BeARegularFile())
}

func TestFailedRunCountsWhatTheOptInControllersDid(t *testing.T) {
	f, log := loggedFolder(t)
	for _, action := range []string{"created", "updated", "updated"} {
		logr.New(sink{log}).V(1).Info("Something.", "action", action)
	}

	lines, _, err := f.Report(true)

	NewWithT(t).Expect(lines, err).To(ContainElement(HavePrefix("the opt-in controllers created 1 object and made 2 updates")))
}

func TestManyWarningsAreCutAndHideNoCrash(t *testing.T) {
	g := NewWithT(t)
	f, log := loggedFolder(t)
	for i := range maxNotices + 4 {
		log.write(kindWarning, fmt.Sprint(i))
	}
	g.Expect(log.file.WriteString("panic: oops\n\ngoroutine 1:\n\tmain.go:1\n")).Error().NotTo(HaveOccurred())

	lines, planeFailed, err := f.Report(false)

	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(planeFailed).To(BeTrue())
	g.Expect(lines).To(HaveLen(maxNotices + 2))
	g.Expect(lines[0]).To(Equal("error: a sidecar crashed"))
	g.Expect(lines[maxNotices]).To(Equal("and 5 more"))
}

func TestServerFlagsAreFoundAmongASuitesOwn(t *testing.T) {
	g := NewWithT(t)

	flags, serves := parseServerFlags(strings.Fields(
		"--profiling --secure-port=1 --v 2 --etcd-servers=e --secure-port 2 --tls-cert-file=c --feature-gates=A=true"))

	g.Expect(serves).To(BeTrue())
	g.Expect(flags).To(Equal(serverFlags{
		bindAddress: "0.0.0.0", port: "2", certDir: "/var/run/kubernetes", tlsCertFile: "c", etcdServers: "e",
	}))
	for _, args := range []string{"--help", "--version", "--etcd-servers=e -h"} {
		_, serves = parseServerFlags(strings.Fields(args))
		g.Expect(serves).To(BeFalse(), args)
	}
}
