package textfile

import (
	"context"
	"io"
)

// Await returns what read does, unless ctx ends first. Nothing can interrupt a
// read from a terminal or a pipe, so read is then left behind: use it in a
// program that is about to exit.
func Await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// Interruptible returns r with each read going through [Await].
func Interruptible(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		// A read that is left behind must not write to the caller's buffer.
		data, err := Await(ctx, func() ([]byte, error) {
			buffer := make([]byte, min(len(p), 64<<10))
			n, err := r.Read(buffer)
			return buffer[:n], err
		})
		return copy(p, data), err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
