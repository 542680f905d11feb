package mirror

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// One question to etcd can spare a list of every kind. It can prove that a gap
// holds no API object, and that a new CRD has none yet. Whatever it does not
// prove is listed as if there were no etcd to ask.

const (
	registry = "/registry/"
	// etcdPatience is how long an answer is waited for, and etcdRest how long etcd is left alone after none came.
	etcdPatience, etcdRest = 250 * time.Millisecond, 30 * time.Second
	// freshGap is how long after a question a missing revision is more likely on its way than a gap.
	freshGap = time.Second
)

// serversOwnKeys are the prefixes of what the server writes that is no API object.
// It writes one key at a time, so a revision that wrote one of these wrote nothing else.
var serversOwnKeys = []string{registry + "masterleases/", registry + "peerserverleases/", registry + "ranges/", "compact_rev_key"}

var leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}

// witnessName names a Lease in kube-system whose revision shows that etcd is this server's.
const witnessName = "envtest-gc"

// prover belongs to the goroutine that closes gaps.
type prover struct {
	etcd
	asked, restUntil time.Time
}

// UseEtcd lets the mirror read keys from the server's etcd. Call it before [Mirror.Run].
func (m *Mirror) UseEtcd(address *url.URL) {
	m.prover = &prover{etcd: etcd{address}}
}

// question is what catching up waits for.
type question struct {
	witness  *Object
	missing  []uint64
	unlisted []*feed
}

// prove asks etcd about what catching up waits for, and reports whether that
// helped. Unless the watches have stalled, it asks only what is likely to.
func (m *Mirror) prove(ctx context.Context, stalled bool) (helped bool) {
	p := m.prover
	if p == nil || time.Now().Before(p.restUntil) {
		return false
	}
	q := m.question()
	if q.witness == nil || len(q.unlisted) == 0 && (len(q.missing) == 0 || !stalled && time.Since(p.asked) < freshGap) {
		return false
	}
	p.asked = time.Now()
	patient, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	results, revision, err := p.read(patient, q.ranges())
	if patient.Err() != nil {
		p.restUntil = time.Now().Add(etcdRest)
	}
	if err != nil || len(results[0].KVs) != 1 || results[0].KVs[0].ModRevision != q.witness.Revision {
		return false
	}
	return m.takeIn(q, results[1:], revision)
}

func (m *Mirror) question() (q question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state.delivered.upTo == 0 { // At the start, every kind has to be listed.
		return q
	}
	q.witness = m.state.Get(leases, metav1.NamespaceSystem, witnessName)
	for _, f := range m.feeds {
		if !f.listed && f.awaited() && f.resource.CRD != "" && len(q.unlisted) < maxRanges-1 {
			q.unlisted = append(q.unlisted, f)
		}
	}
	q.missing = m.state.delivered.missing(m.catchUps.wanted, (maxRanges-1-len(q.unlisted))/len(serversOwnKeys))
	return q
}

func (q question) ranges() []keyRange {
	ranges := []keyRange{{Key: []byte(registry + leases.Resource + "/" + q.witness.Namespace + "/" + q.witness.Name)}}
	for _, f := range q.unlisted {
		objects := under(registry + f.resource.Group + "/" + f.resource.Name + "/")
		objects.CountOnly = true
		ranges = append(ranges, objects)
	}
	for _, revision := range q.missing {
		for _, prefix := range serversOwnKeys {
			written := under(prefix)
			written.Revision, written.MinModRevision = revision, revision
			ranges = append(ranges, written)
		}
	}
	return ranges
}

func (m *Mirror) takeIn(q question, results []keys, revision uint64) (helped bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, f := range q.unlisted {
		if results[i].Count == 0 && !f.listed && !f.stopped {
			m.applyList(f, nil, strconv.FormatUint(revision, 10))
			m.notifyList(f.kind)
			helped = true
		}
	}
	results = results[len(q.unlisted):]
	for i, gap := range q.missing {
		answers := results[i*len(serversOwnKeys):][:len(serversOwnKeys)]
		if slices.ContainsFunc(answers, func(k keys) bool { return len(k.KVs) > 0 && k.KVs[0].ModRevision == gap }) {
			m.writes.recordNothing(gap)
			m.state.delivered.add(gap)
			helped = true
		}
	}
	m.releaseWaiters()
	return helped
}
