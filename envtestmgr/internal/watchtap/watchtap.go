// Package watchtap reads the metadata of a watch's events as they pass from the server to a client.
package watchtap

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

// Tap is one watch.
type Tap struct {
	next   func() (watch.EventType, *metav1.PartialObjectMetadata, error)
	source io.Reader
	body   *body
}

// Open replaces the response's body with one that has what [Tap.Next] has read. That
// one holds any amount, so a client that reads slowly holds nothing up.
func Open(response *http.Response) (*Tap, error) {
	t := &Tap{body: &body{Closer: response.Body}}
	t.source = io.TeeReader(response.Body, t.body)
	switch mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); mediaType {
	case runtime.ContentTypeJSON:
		t.next = jsonEvents(t.source)
	case runtime.ContentTypeProtobuf:
		t.next = t.nextProtobuf
	default:
		return nil, fmt.Errorf("its events are in %q, and not in JSON or protobuf", mediaType)
	}
	response.Body = t.body
	return t, nil
}

// Next returns an event once the client can read it, and has been woken if it was waiting.
// An event of type Error has no object.
func (t *Tap) Next() (watch.EventType, *metav1.PartialObjectMetadata, error) {
	return t.next()
}

// Finish passes the rest of the watch on unread, and returns when it has ended.
func (t *Tap) Finish() {
	_, err := io.Copy(io.Discard, t.source)
	t.body.mu.Update(func() {
		if t.body.end = err; err == nil {
			t.body.end = io.EOF
		}
	})
}

func jsonEvents(source io.Reader) func() (watch.EventType, *metav1.PartialObjectMetadata, error) {
	decoder := json.NewDecoder(source)
	return func() (watch.EventType, *metav1.PartialObjectMetadata, error) {
		var event struct {
			Type   watch.EventType
			Object metav1.PartialObjectMetadata
		}
		err := decoder.Decode(&event)
		return event.Type, &event.Object, err
	}
}

// nextProtobuf relies on the metadata being the first field of every kind.
func (t *Tap) nextProtobuf() (watch.EventType, *metav1.PartialObjectMetadata, error) {
	var length uint32
	if err := binary.Read(t.source, binary.BigEndian, &length); err != nil {
		return "", nil, err
	}
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, t.source, int64(length)); err != nil {
		return "", nil, err
	}
	var event metav1.WatchEvent
	if err := event.Unmarshal(frame.Bytes()); err != nil || watch.EventType(event.Type) == watch.Error {
		return watch.Error, nil, err
	}
	var envelope runtime.Unknown
	var object metav1.PartialObjectMetadata
	err := envelope.Unmarshal(bytes.TrimPrefix(event.Object.Raw, []byte("k8s\x00")))
	return watch.EventType(event.Type), &object, errors.Join(err, object.Unmarshal(envelope.Raw))
}

// body is what the client reads.
type body struct {
	io.Closer
	mu     monitor.Monitor
	unread bytes.Buffer
	end    error
}

func (b *body) Write(p []byte) (n int, err error) {
	b.mu.Update(func() { n, err = b.unread.Write(p) })
	return n, err
}

func (b *body) Read(p []byte) (n int, err error) {
	_ = b.mu.Await(context.Background(), func() string { // Closing the body or cancelling its request ends the watch.
		if b.unread.Len() > 0 {
			n, err = b.unread.Read(p)
		} else if err = b.end; err == nil {
			return "no event has come"
		}
		return ""
	})
	return n, err
}
