// Package requests is the path from the controllers to the API server. A
// [Gate] sends each controller's writes under its real name and can hold all
// of them back. [Outcomes] says how they ended, since upstream's controllers
// keep their errors to themselves.
package requests
