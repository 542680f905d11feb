package controllers

import (
	"context"
	"reflect"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// This file is the one use of reflection on controller-runtime. Its controller's type
// is internal, and nothing but its exported fields shows each add, timer and error.

// exposed is a pointer to controller-runtime's controller, of any request type.
type exposed struct{ pointer reflect.Value }

// controllersIn returns the controller that v is, or those in its exported fields, and in theirs if they wrap one.
func controllersIn(v any, depth int) (found []exposed) {
	pointer := reflect.ValueOf(v)
	value := reflect.Indirect(pointer)
	if value.Kind() != reflect.Struct || depth == 0 {
		return nil
	}
	if t := value.Type(); strings.HasSuffix(t.PkgPath(), "controller-runtime/pkg/internal/controller") && value.CanAddr() {
		return []exposed{{pointer}}
	}
	for _, f := range reflect.VisibleFields(value.Type()) {
		if inner, err := value.FieldByIndexErr(f.Index); err == nil && inner.CanInterface() && f.Type.Kind() == reflect.Interface && actsAsController(inner.Interface()) {
			found = append(found, controllersIn(inner.Interface(), depth-1)...)
		}
	}
	return found
}

func actsAsController(v any) bool {
	_, logs := v.(interface{ GetLogger() logr.Logger })
	return logs && reflect.ValueOf(v).MethodByName("Watch").IsValid()
}

// field returns the exported field of that name and type, or nil.
func field[T any](c exposed, name string) (typed *T) {
	if f := c.pointer.Elem().FieldByName(name); f.CanSet() {
		typed, _ = f.Addr().Interface().(*T)
	}
	return typed
}

// untyped is a value of a generic type whose argument, the request type, is known only at run time.
type untyped struct{ value reflect.Value }

func (u untyped) has(method string) bool { return u.value.MethodByName(method).IsValid() }

func (u untyped) call(method string, arguments ...any) []any {
	return call(u.value.MethodByName(method), arguments...)
}

func call(function reflect.Value, arguments ...any) (results []any) {
	values := make([]reflect.Value, len(arguments))
	for n, argument := range arguments {
		if values[n] = reflect.New(function.Type().In(n)).Elem(); argument != nil {
			values[n].Set(reflect.ValueOf(argument))
		}
	}
	for _, result := range function.Call(values) {
		results = append(results, result.Interface())
	}
	return results
}

// An untyped rate limiter is one for any request.

func (u untyped) When(request any) time.Duration { return u.call("When", request)[0].(time.Duration) }
func (u untyped) Forget(request any)             { u.call("Forget", request) }
func (u untyped) NumRequeues(request any) int    { return u.call("NumRequeues", request)[0].(int) }

// Reconcile calls the controller's reconciler, with its time-out and its handling of panics.
func (c exposed) Reconcile(ctx context.Context, request any) (reconcile.Result, error) {
	results := untyped{c.pointer}.call("Reconcile", ctx, request)
	err, _ := results[1].(error)
	return results[0].(reconcile.Result), err
}

// intercept has the controller's queue made under another name and shown to onQueue, and has a
// worker call onItem before each reconcile. It returns the controller's own log constructor, or nil if it failed.
func (c exposed) intercept(queueName string, onQueue func(queue, limiter untyped), onItem func(request any)) func(*any) logr.Logger {
	newQueue, logFor := c.pointer.Elem().FieldByName("NewQueue"), c.pointer.Elem().FieldByName("LogConstructor")
	if newQueue.Kind() != reflect.Func || logFor.Kind() != reflect.Func {
		return nil
	}
	makeQueue, makeLog := reflect.ValueOf(newQueue.Interface()), reflect.ValueOf(logFor.Interface())
	newQueue.Set(reflect.MakeFunc(newQueue.Type(), func(arguments []reflect.Value) []reflect.Value {
		results := makeQueue.Call([]reflect.Value{reflect.ValueOf(queueName), arguments[1]})
		onQueue(untyped{results[0].Elem()}, untyped{arguments[1].Elem()})
		return results
	}))
	logFor.Set(reflect.MakeFunc(logFor.Type(), func(arguments []reflect.Value) []reflect.Value {
		if !arguments[0].IsNil() {
			onItem(arguments[0].Elem().Interface())
		}
		return makeLog.Call(arguments)
	}))
	return func(request *any) logr.Logger {
		typed := reflect.Zero(makeLog.Type().In(0))
		if request != nil && *request != nil {
			typed = reflect.New(typed.Type().Elem())
			typed.Elem().Set(reflect.ValueOf(*request))
		}
		return call(makeLog, typed.Interface())[0].(logr.Logger)
	}
}

// objectOf returns the object that a request names by its fields Namespace and Name, as one that embeds reconcile.Request does.
func objectOf(request any) (object types.NamespacedName) {
	value := reflect.ValueOf(request)
	if value.Kind() != reflect.Struct {
		return object
	}
	for name, into := range map[string]*string{"Namespace": &object.Namespace, "Name": &object.Name} {
		if f, has := value.Type().FieldByName(name); has && f.Type.Kind() == reflect.String {
			if text, err := value.FieldByIndexErr(f.Index); err == nil {
				*into = text.String()
			}
		}
	}
	return object
}
