package manifests

import (
	"errors"
	"fmt"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const (
	maxProblems      = 20
	maxProblemLength = 4000
)

// problems collects errors, but no more than a person will read.
type problems struct {
	list []error
	// stopped is true once there is no point in looking further.
	stopped bool
}

// add takes nil too.
func (p *problems) add(err error) {
	if err == nil || p.stopped {
		return
	}
	if len(p.list) == maxProblems {
		p.list, p.stopped = append(p.list, fmt.Errorf("stopped after %d problems", maxProblems)), true
		return
	}
	if len(err.Error()) > maxProblemLength {
		err = shortened{err}
	}
	p.list, p.stopped = append(p.list, err), errors.Is(err, textfile.ErrLimit)
}

func (p *problems) err() error { return errors.Join(p.list...) }

type shortened struct{ error }

func (s shortened) Unwrap() error { return s.error }

// Error keeps both ends, since the start says where the problem is and the end what it is.
func (s shortened) Error() string {
	text := s.error.Error()
	return strings.ToValidUTF8(text[:maxProblemLength/2]+" [...] "+text[len(text)-maxProblemLength/2:], "")
}
