// Package audit finds an operator's faults with no assertions written. It runs the operator
// cleanly, then under each misfortune that a real cluster can produce, and compares.
//
//	audit.Test(t, gc, cfg, audit.Subject{
//		Options: ctrl.Options{Scheme: scheme},
//		Setup:   setUpControllers,
//		Role:    "../../config/rbac/role.yaml",
//		Objects: []client.Object{site},
//		Steps:   []audit.Step{changeTheColour},
//	})
//
// The checks are:
//
//   - role: it runs under its own RBAC role, with the permissions on owner references enforced.
//   - crash: it is killed just after each of its writes in turn, and starts again with no memory.
//   - stale: its cache lags behind each of its own writes.
//   - repair: each object that it made is deleted.
//   - delete: the object is deleted in each way, and created again under the same name.
//   - rest: it is restarted with nothing to do.
//
// Clean runs that disagree are a finding of "race", and one that never comes to rest of "clean".
// docs/audit.md says how to read a finding, and what an audit cannot find.
package audit
