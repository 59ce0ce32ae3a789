package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Args: cobra.NoArgs,
		Short: "Say why a member cannot join, or is down",
		Long: `Check everything that joining needs, and the members that have joined, and print
each finding with its fix. Nothing is changed without --probe. The exit code is 1
if any check fails. A member that is down is a warning, and with --cluster-name a failure.

Given --endpoint and --token, and neither --kubeconfig nor --context, it uses no
kubeconfig and checks what a member can see.

With --member and a member cluster's kubeconfig, it examines the agent there.
With an agent's own kubeconfig, it checks that certificate and its route.

A check that could not be made is "unknown", and does not fail. In a script, use --wait,
which also fails if a check is refused or gets no answer.`,
		Example: `  karmada-bootstrap doctor
  karmada-bootstrap doctor --probe
  karmada-bootstrap doctor --cluster-name member1 --wait 5m
  karmada-bootstrap doctor --member --kubeconfig member1.config`,
	}
	var opts doctor.Options
	var f format
	conn, in, flags := connectionFlags(cmd), credentialFlags(cmd), cmd.Flags()
	formatFlag(cmd, &f)
	flags.StringVar(&opts.Endpoint, "endpoint", "", "`URL` that the member uses (default the published one)")
	flags.StringVar(&opts.ClusterName, "cluster-name", "", "fail if the member of this `name` is down; before it joins, check the name and its rights")
	flags.BoolVar(&opts.Probe, "probe", false, "join as a member would, with a short-lived token, and prove the certificate")
	flags.DurationVar(&opts.Timeout, "timeout", 5*time.Second, "time limit of each check")
	wait := flags.Duration("wait", 0, "repeat until healthy, for at most this long")
	workloads := flags.String("workloads", "", "on any cluster, report only the workloads in this `namespace` that could not restart")
	onMember := flags.Bool("member", false, "examine the agent on the member cluster that the kubeconfig names")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "", "with --member, the agent's `namespace` (default karmada-system)")
	for _, other := range []string{"endpoint", "token", "discovery-token-ca-cert-hash", "ca-file", "ca-data", "cluster-name", "probe"} {
		cmd.MarkFlagsMutuallyExclusive("workloads", other)
		cmd.MarkFlagsMutuallyExclusive("member", other)
	}
	cmd.MarkFlagsMutuallyExclusive("workloads", "wait")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("cluster-name", completeClusters))
	cmd.MarkFlagsMutuallyExclusive("workloads", "member")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if flags.Changed("namespace") && !*onMember {
			return usagef("--namespace needs --member")
		}
		if flags.Changed("workloads") {
			client, err := conn.client()
			if err != nil {
				return err
			}
			report, err := doctor.Workloads(cmd.Context(), client, *workloads)
			return printFindings(cmd, f, report, err)
		}
		opts.Pins = in.pins
		opts.Token, opts.CA, err = in.read(cmd)
		if err != nil {
			return err
		}
		// On a member, $KUBECONFIG is the member's own.
		asMember := opts.Endpoint != "" && !opts.Token.IsZero() && !conn.named() && !opts.Probe && opts.ClusterName == ""
		if *onMember {
			opts.Member, err = conn.config()
		} else if !asMember {
			opts.Admin, err = conn.config()
		}
		if err != nil {
			return err
		}
		var report doctor.Report
		if *wait > 0 {
			report, err = doctor.Wait(cmd.Context(), opts, *wait)
		} else {
			report, err = doctor.Run(cmd.Context(), opts)
		}
		return printFindings(cmd, f, report, err)
	}
	return cmd
}

func printFindings(cmd *cobra.Command, f format, report doctor.Report, err error) error {
	if len(report.Findings) == 0 {
		return err
	}
	if err == nil && !report.Healthy() {
		err = errors.New("a check failed")
	}
	for i, finding := range report.Findings {
		report.Findings[i].Fix = renamed(cmd, finding.Fix)
	}
	if f.isData() {
		return cmp.Or(err, printData(cmd.OutOrStdout(), f, report))
	}
	if f != wideFormat {
		report.Findings = shortened(report.Findings)
	}
	_, printErr := fmt.Fprint(cmd.OutOrStdout(), report)
	return cmp.Or(err, printErr)
}

// shortened cuts a long row of findings that differ only in their cause.
func shortened(findings []doctor.Finding) (short []doctor.Finding) {
	const shown = 2
	for len(findings) > 0 {
		first, n := findings[0], 1
		for n < len(findings) && first.Fix != "" && findings[n].Fix == first.Fix && findings[n].Check == first.Check && findings[n].Status == first.Status && findings[n].Cluster == "" {
			n++
		}
		if n > shown+1 {
			first.Cause = fmt.Sprintf("and %d more, which -o wide lists", n-shown)
			short = append(append(short, findings[:shown]...), first)
		} else {
			short = append(short, findings[:n]...)
		}
		findings = findings[n:]
	}
	return short
}
