// Command envtest-gc runs Kubernetes' garbage collector beside envtest.
package main

import (
	"context"
	"os"

	"github.com/envtest-gc/envtest-gc/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), cli.Arguments(os.Args), os.Stdin, os.Stdout, os.Stderr))
}
