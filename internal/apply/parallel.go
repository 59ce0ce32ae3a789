package apply

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// parallel calls do for 0 to n-1 on at most limit goroutines. After a failure it
// starts no more calls, but waits for those in flight, so that the report holds
// every write.
//
// do runs the caller's rules, callbacks and reactors. If one of them panics, or
// ends its goroutine as t.Fatal does, that happens to the caller's goroutine.
func parallel(limit, n int, do func(int) error) error {
	if min(limit, n) <= 1 {
		for i := range n {
			if err := do(i); err != nil {
				return err
			}
		}
		return nil
	}
	var (
		workers         sync.WaitGroup
		next            atomic.Int64
		failOnce, abort sync.Once
		failure         error
		resume          func()
	)
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if err := do(i); err != nil {
				next.Store(int64(n))
				failOnce.Do(func() { failure = err })
			}
		}
	}
	for range min(limit, n) {
		workers.Go(func() {
			returned := false
			defer func() {
				if value := recover(); !returned {
					next.Store(int64(n))
					abort.Do(func() {
						if resume = runtime.Goexit; value != nil {
							resume = func() { panic(value) }
						}
					})
				}
			}()
			work()
			returned = true
		})
	}
	workers.Wait()
	if resume != nil {
		resume()
	}
	return failure
}
