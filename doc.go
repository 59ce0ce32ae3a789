// Package karmadabootstrap is the root of a library of composable tasks that
// take a bare Karmada control plane to one that accepts pull-mode members. It has
// no code of its own; most installers need only the bootstrap package:
//
//	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: "karmada.example:5443", CA: caPEM}}
//	report, err := bootstrap.Ensure(ctx, client, cfg)
//
// The core is five packages, which import none of the others:
//
//   - bootstrap: the recipe, and the register command
//   - clusterinfo, rbac and tokens: one subject each, as tasks of their own
//   - workflow: tasks, reports and the runner
//
// The rest are built on those:
//
//   - join: the member's side, from a token to the agent's kubeconfig
//   - member: the agent on the member cluster: deploy, renew and leave
//   - invite: tokens that admit one cluster once, and their approver
//   - fleet: members, from the control plane: enroll, list, remove and prune
//   - doctor: why a member cannot join, or is down
//   - controller: keeps control planes and declared members right, on controller-runtime
//   - bootstraptest: an in-memory control plane for unit tests
//   - manifests: an installer's own YAML as a task
//   - ocm: the same job for an Open Cluster Management hub
package karmadabootstrap
