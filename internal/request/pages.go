package request

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// pageSize is twice client-go's: our objects are small, and under the default
	// limiter a request costs more than its bytes do.
	pageSize    = 1000
	maxRestarts = 3
)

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
		if err != nil {
			return err
		}
		opts.Continue = page.GetContinue()
		if !visit(page) || opts.Continue == "" {
			return nil
		}
	}
}

// InLargePages suits a list of which only names and a few fields are kept.
func InLargePages[L any](list func(context.Context, metav1.ListOptions) (L, error)) func(context.Context, metav1.ListOptions) (L, error) {
	return func(ctx context.Context, opts metav1.ListOptions) (L, error) {
		opts.Limit = 10 * pageSize
		return list(ctx, opts)
	}
}

// List is any list of API objects.
type List interface {
	metav1.ListInterface
	runtime.Object
}

// EachItem is EachPage for every item of an unfiltered list.
func EachItem[L List](ctx context.Context, fetch func(context.Context, metav1.ListOptions) (L, error), visit func(runtime.Object)) error {
	return EachPage(ctx, fetch, metav1.ListOptions{}, func(page L) bool {
		Items(page, visit)
		return true
	})
}

// Items visits the items of one page.
func Items(page List, visit func(runtime.Object)) {
	// The walk fails only for a type that is no list, or if the callback does.
	_ = meta.EachListItem(page, func(item runtime.Object) error {
		visit(item)
		return nil
	})
}
