package envtestgc

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// turnVariable passes a turn on to the programs that a suite runs.
const turnVariable = "ENVTEST_GC_TURN"

// seat is a share in a suite's turn on a warm cluster. It lasts as long as a
// request does, so it ends with the process however that goes.
type seat struct {
	control *bridge.Control
	number  int
	end     func()
}

// ownTurn names the turns of this process. Those of one "ginkgo -p" share theirs, since they wait for each other.
var ownTurn = func() string {
	for _, arg := range os.Args {
		if host, found := strings.CutPrefix(strings.TrimLeft(arg, "-"), "ginkgo.parallel.host="); found && host != "" {
			return "ginkgo-" + url.QueryEscape(host)
		}
	}
	return fmt.Sprintf("%d-%d", os.Getpid(), time.Now().UnixNano())
}()

// passedOn counts the seats for whose sake this process has set turnVariable.
var passedOn struct {
	sync.Mutex
	seats int
}

// takeSeat returns when it is this suite's turn. env is nil before the suite has started one.
func takeSeat(ctx context.Context, control *bridge.Control, env *envtest.Environment, output io.Writer) (*seat, error) {
	cluster := control.Port() + "-"
	if control.Turn = os.Getenv(turnVariable); !strings.HasPrefix(control.Turn, cluster) {
		control.Turn = cluster + ownTurn
	}
	holding, cancel := context.WithCancel(context.Background())
	keep := context.AfterFunc(ctx, cancel)
	s := &seat{control: control}
	stream, err := control.Open(holding, http.MethodPost, "/turn", seatRequest(env))
	if err == nil {
		s.number, err = awaitGrant(stream, output)
	}
	if !keep() {
		err = fmt.Errorf("gave up waiting for a turn on the warm cluster (%w): see \"envtest-gc status\"", ctx.Err())
	}
	if err != nil {
		cancel()
		return nil, err
	}
	unset := func() {}
	if control.Turn == cluster+ownTurn {
		unset = passOn(control.Turn)
	}
	s.end = sync.OnceFunc(func() {
		cancel()
		_ = stream.Close() // Its request has just been cut.
		unset()
	})
	return s, nil
}

func seatRequest(env *envtest.Environment) url.Values {
	program := filepath.Base(os.Args[0])
	folder, _ := os.Getwd() // It only helps people to tell namesakes apart.
	query := url.Values{
		"suite":   {fmt.Sprintf("%s (process %d, in %s)", program, os.Getpid(), folder)},
		"program": {program},
		"pid":     {strconv.Itoa(os.Getpid())},
	}
	if env == nil {
		return query
	}
	for _, webhook := range env.WebhookInstallOptions.MutatingWebhooks {
		query.Add("webhook", string(webhook.UID))
	}
	for _, webhook := range env.WebhookInstallOptions.ValidatingWebhooks {
		query.Add("webhook", string(webhook.UID))
	}
	query.Set("started", "true")
	query.Set("installed", strconv.FormatBool(len(env.CRDs) > 0 || query.Has("webhook")))
	return query
}

func awaitGrant(stream io.Reader, output io.Writer) (seat int, err error) {
	for notices := json.NewDecoder(stream); ; {
		var notice struct {
			Code, Message string
			Seat          int
		}
		if err := notices.Decode(&notice); err != nil {
			return 0, fmt.Errorf("the warm cluster went while this suite waited for its turn (%w): run \"envtest-gc up\" again", err)
		}
		switch notice.Code {
		case "granted":
			return notice.Seat, nil
		case "warning":
			warn(output, notice.Message)
		default:
			_, _ = fmt.Fprintln(output, "envtest-gc: "+notice.Message) // There is nowhere else to say it.
		}
	}
}

// passOn sets turnVariable. Neither call fails for a name like that.
func passOn(turn string) (unset func()) {
	passedOn.Lock()
	defer passedOn.Unlock()
	passedOn.seats++
	_ = os.Setenv(turnVariable, turn)
	return func() {
		passedOn.Lock()
		defer passedOn.Unlock()
		if passedOn.seats--; passedOn.seats == 0 {
			_ = os.Unsetenv(turnVariable)
		}
	}
}

// leave returns once the sidecar has tidied up. It may be called on nil.
func (s *seat) leave(timeout time.Duration) {
	if s == nil {
		return
	}
	defer s.end()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// If this fails, the end of the seat's request has the same effect.
	_, _ = s.control.Call(ctx, http.MethodPost, "/leave", url.Values{"seat": {strconv.Itoa(s.number)}})
}
