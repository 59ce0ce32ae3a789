package request

import (
	"cmp"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// pageSize is twice client-go's: our objects are small, and under the default
	// limiter a request costs more than its bytes do.
	pageSize    = 1000
	maxRestarts = 3
)

// ErrTooLarge means that a reply is larger than the client takes.
var ErrTooLarge = errors.New("the server's reply is too large")

// EachPage hands every page of a list to visit, until visit returns false, so
// that memory follows the page size and not the size of the fleet. When a
// continuation expires the walk starts again, so visit may see an item twice.
func EachPage[L metav1.ListInterface](ctx context.Context, fetch func(context.Context, metav1.ListOptions) (L, error), opts metav1.ListOptions, visit func(L) bool) error {
	opts.Limit = cmp.Or(opts.Limit, pageSize)
	for restarts := 0; ; {
		page, err := fetch(ctx, opts)
		expired := apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
		if expired && restarts < maxRestarts {
			restarts++
			opts.Continue = ""
			continue
		}
		if errors.Is(err, ErrTooLarge) && opts.Limit > 1 {
			opts.Limit = max(1, opts.Limit/10)
			continue
		}
		if err != nil {
			return err
		}
		opts.Continue = page.GetContinue()
		if !visit(page) || opts.Continue == "" {
			return nil
		}
	}
}
