package wrap

import (
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// folderPatience is how long envtest gets to remove the folder of an etcd that it has stopped.
const folderPatience = time.Second

// findEtcd returns the etcd that a suite started, or the zero Process. If it has started several,
// url chooses among them when it is given.
func findEtcd(suitePID int, url string) (process.Process, error) {
	found, err := process.Find(func(p process.Process) bool {
		serves := p.Flag("listen-client-urls")
		return serves != "" && p.IsChildOf(suitePID) &&
			(url == "" || slices.Contains([]string{serves, p.Flag("advertise-client-urls")}, url))
	})
	if len(found) == 0 {
		return process.Process{}, err
	}
	return found[0], nil
}

// etcdWatch tells an etcd that died from one that its suite stopped, to test an outage. Only the
// suite has the exit status. But envtest removes a folder of its own at a stop, and a suite that
// keeps the data elsewhere means to start it again.
type etcdWatch struct {
	suitePID int
	url      string
	// restartPatience is how long a suite gets for that.
	restartPatience time.Duration

	etcd   process.Process
	goneAt time.Time
}

// died is called now and then, and a last time once the server has ended.
func (w *etcdWatch) died(last bool) bool {
	if w.etcd.PID == 0 || process.IsRunning(w.etcd.PID) {
		return false
	}
	if next, _ := findEtcd(w.suitePID, w.url); next.PID != 0 {
		w.etcd, w.goneAt = next, time.Time{}
		return false
	}
	if w.goneAt.IsZero() {
		w.goneAt = time.Now()
	}
	if folders := process.EnvtestFolders(w.etcd.Flag("data-dir")); len(folders) > 0 {
		return exists(folders[0]) && (last || time.Since(w.goneAt) > folderPatience)
	}
	return time.Since(w.goneAt) > w.restartPatience
}
