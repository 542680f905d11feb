package cli

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// upstreamVerbosity is the level from which upstream's code is heard. It logs
// errors in the normal course of its work, such as each conflict.
const upstreamVerbosity = 2

func addVerbosityFlag(fs *pflag.FlagSet) *int {
	return fs.IntP("v", "v", 0, "log level: 0 for warnings, 1 for each deletion or change too, 2 and up for upstream's logs at that level")
}

// newLogger also decides where klog's global logger goes.
func newLogger(w io.Writer, verbosity int) logr.Logger {
	return loggerOf(w, w, verbosity)
}

// newLoggerIn is newLogger for a format that the user has named.
func newLoggerIn(format string, w io.Writer, verbosity int) (logr.Logger, error) {
	switch format {
	case "text":
		return newLogger(w, verbosity), nil
	case "json":
		return loggerOf(codedLines{w, "warning"}, codedLines{w, "info"}, verbosity), nil
	}
	return logr.Logger{}, fmt.Errorf("unknown log format %q: choose from text, json", format)
}

// codedLines turns each write into a line of JSON.
type codedLines struct {
	out  io.Writer
	code string
}

func (c codedLines) Write(text []byte) (int, error) {
	return len(text), json.NewEncoder(c.out).Encode(map[string]string{"code": c.code, "text": strings.TrimSuffix(string(text), "\n")})
}

func loggerOf(warnings, w io.Writer, verbosity int) logr.Logger {
	if verbosity >= upstreamVerbosity {
		logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(w), textlogger.Verbosity(verbosity)))
		klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
		var flags flag.FlagSet
		klog.InitFlags(&flags)
		_ = flags.Set("v", strconv.Itoa(verbosity)) // Any integer is valid.
		return logger
	}
	klog.SetLoggerWithOptions(funcr.New(func(_, _ string) {}, funcr.Options{}), klog.ContextualLogger(true))
	flags := 0
	if verbosity > 0 {
		flags = log.Ltime | log.Lmicroseconds | log.Lmsgprefix
	}
	return logr.New(sentenceSink{warnings: log.New(warnings, "envtest-gc: ", flags), out: log.New(w, "envtest-gc: ", flags), verbosity: verbosity})
}

// sentenceSink prints the sidecar's own messages, which are whole sentences,
// without quotes or keys.
type sentenceSink struct {
	warnings, out *log.Logger
	verbosity     int
}

func (sentenceSink) Init(logr.RuntimeInfo)    {}
func (s sentenceSink) Enabled(level int) bool { return level <= s.verbosity }
func (s sentenceSink) Info(level int, message string, _ ...any) {
	out := s.out
	if level == 0 {
		out = s.warnings
	}
	out.Println(strings.TrimSpace(message))
}
func (s sentenceSink) Error(err error, message string, _ ...any) {
	s.warnings.Printf("%s: %v", message, err)
}
func (s sentenceSink) WithValues(...any) logr.LogSink { return s }
func (s sentenceSink) WithName(string) logr.LogSink   { return s }
