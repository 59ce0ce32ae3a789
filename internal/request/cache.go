package request

import (
	"context"
	"sync"
)

type cacheKey struct{}

// WithCache returns a context with an empty cache, in which the tasks of one run
// keep what they would otherwise each read.
func WithCache(ctx context.Context) context.Context {
	return context.WithValue(ctx, cacheKey{}, &sync.Map{})
}

// Cache returns the cache of ctx, or a new one that nothing else sees.
func Cache(ctx context.Context) *sync.Map {
	if cache, ok := ctx.Value(cacheKey{}).(*sync.Map); ok {
		return cache
	}
	return &sync.Map{}
}
