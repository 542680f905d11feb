package wrap

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/go-logr/logr"
)

// The kinds of log line. An action has the launcher's name for it.
const (
	kindStarted          = "started"
	kindWarning          = "warning"
	kindError            = "error"
	kindInfo             = "info"
	kindDeleted          = "deleted"
	kindReferenceRemoved = "reference-removed"
	kindFinalizerRemoved = "finalizer-removed"
	kindCreated          = "created"
	kindUpdated          = "updated"
)

// actionLog is the file that all sidecars of a Folder append to. A line has four fields between
// tabs: time, suite, kind and message.
type actionLog struct {
	file  *os.File
	suite string
}

func openLog(path, port string) (*actionLog, error) {
	// "go test" runs each suite in its package's folder. Without one, the port still tells them apart.
	dir, _ := os.Getwd()
	return openSuiteLog(path, oneField(filepath.Base(dir)+":"+port))
}

func openSuiteLog(path, suite string) (*actionLog, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log of actions: %w", err)
	}
	return &actionLog{file: file, suite: suite}, nil
}

// write appends a line in one call, so that the lines of different processes do not mix. A log
// that cannot be written is no reason to stop collecting.
func (l *actionLog) write(kind, message string) {
	now := time.Now().Format("2006-01-02T15:04:05.000Z07:00")
	_, _ = l.file.WriteString(strings.Join([]string{now, l.suite, kind, oneField(message)}, "\t") + "\n")
}

func (l *actionLog) close() { _ = l.file.Close() }

func oneField(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// sink writes the launcher's warnings and actions to the log.
type sink struct{ log *actionLog }

func (sink) Init(logr.RuntimeInfo)            {}
func (sink) Enabled(level int) bool           { return level <= 1 }
func (s sink) WithName(string) logr.LogSink   { return s }
func (s sink) WithValues(...any) logr.LogSink { return s }

func (s sink) Info(level int, message string, keysAndValues ...any) {
	kind := kindInfo
	if level == 0 {
		kind, message = kindWarning, strings.TrimPrefix(message, "Warning: ")
	}
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		if key, value := keysAndValues[i], keysAndValues[i+1]; key == "action" && kind == kindInfo {
			kind = fmt.Sprint(value)
		} else {
			message += fmt.Sprintf(" %v=%v", key, value)
		}
	}
	s.log.write(kind, message)
}

func (s sink) Error(err error, message string, keysAndValues ...any) {
	s.Info(0, "Warning: "+message, append([]any{"err", err}, keysAndValues...)...)
}
