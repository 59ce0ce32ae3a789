apiVersion: v2
name: karmada-bootstrap
description: Prepares a Karmada control plane for pull-mode members, on every install and upgrade
type: application
version: 0.1.0
