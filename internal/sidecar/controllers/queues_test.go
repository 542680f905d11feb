package controllers

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Settle sees a work queue through its metrics, which it has if it has a name,
// and which are the sidecar's if it is made while its controller is built.
func TestEveryQueueHasANameAndIsMadeByAConstructor(t *testing.T) {
	harmless := []string{
		// No Pod is let into it.
		"endpoint.NewEndpointController",
		// No Pod is let into the first. The second serves only topology hints, as the manual says.
		"endpointslice.NewController", "endpointslice.NewController",
		// A claim stays unfinished in the named queue while it passes through this one.
		"pvcprotection.NewPVCProcessingStore",
	}

	out, err := exec.Command("go", "list", "-deps", "-f", `{{range .GoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}`, ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	var unseen []string
	for line := range strings.Lines(string(out)) {
		importPath, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.HasPrefix(importPath, "k8s.io/kubernetes/pkg/controller") || strings.Contains(importPath, "/internal/sidecar/controllers") {
			unseen = append(unseen, makersOfUnseenQueues(t, filepath.Clean(file))...)
		}
	}

	slices.Sort(unseen)
	if !slices.Equal(unseen, harmless) {
		t.Errorf("Settle cannot see the queues of %v, and that is known to be harmless for %v", unseen, harmless)
	}
}

var queueConstructor = regexp.MustCompile(`^workqueue\.New(Named|Typed|\w*Queue|\w*WithConfig)?(\[.*\])?$|^workqueue\.New\w*Queue`)

func makersOfUnseenQueues(t *testing.T, path string) (makers []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok {
			continue
		}
		for node := range ast.Preorder(function) {
			call, ok := node.(*ast.CallExpr)
			if !ok || !queueConstructor.MatchString(types.ExprString(call.Fun)) {
				continue
			}
			if !givesAName(call) || !strings.HasPrefix(strings.ToLower(function.Name.Name), "new") {
				makers = append(makers, file.Name.Name+"."+function.Name.Name)
			}
		}
	}
	return makers
}

func givesAName(call *ast.CallExpr) bool {
	for node := range ast.Preorder(call) {
		if field, ok := node.(*ast.KeyValueExpr); ok && types.ExprString(field.Key) == "Name" {
			return types.ExprString(field.Value) != `""`
		}
	}
	return false
}
