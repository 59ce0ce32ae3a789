apiVersion: v2
name: karmada-bootstrap
description: Keeps Karmada control planes ready for pull-mode members
type: application
version: 0.2.0
