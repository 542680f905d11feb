package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

// A program collects garbage on a test server until it is interrupted, or the server goes.
func Example() {
	config, err := clientcmd.BuildConfigFromFlags("", "test.kubeconfig")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	err = launcher.Run(ctx, config, launcher.Options{
		Controllers: []string{"default", "deployment", "replicaset"},
		OnReady:     func() { fmt.Println("collecting") },
	})
	if err != nil && !errors.Is(err, launcher.ErrServerGone) {
		log.Print(err)
	}
}

func ExampleOptions_Validate() {
	fmt.Println(launcher.Options{}.Validate())
	fmt.Println(launcher.Options{ConcurrentGCSyncs: -1}.Validate())
	// Output:
	// <nil>
	// cannot run -1 concurrent GC syncs: give a positive number
}
