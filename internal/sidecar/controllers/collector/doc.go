// Package collector runs upstream's garbage collector and owns all that feeds
// it: its informers and discovery, which come from the mirror; its RESTMapper;
// its client; and the retry timers of its queues. Each file names the upstream
// behaviour that it has to work with.
package collector
