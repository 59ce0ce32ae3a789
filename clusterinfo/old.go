package clusterinfo

import (
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// PublishWith is OLD.
func PublishWith(opts Options) workflow.Task { return Publish(Info{}, &opts) }

// PublishDefault is OLD.
func PublishDefault(info Info) workflow.Task { return Publish(Info{}, &Options{Default: info}) }
