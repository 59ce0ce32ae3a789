package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestEveryLineOfAListIsRead(t *testing.T) {
	lists := 0
	for _, cmd := range []*cobra.Command{joinCommand(), memberCommand(), initCommand(), tokenCreate(), inviteCommand(), controllerCommand(), doctorCommand()} {
		for _, cmd := range append(cmd.Commands(), cmd) {
			cmd.Flags().VisitAll(func(flag *pflag.Flag) {
				if flag.Value.Type() == "stringSlice" {
					lists++
					tu.Check(t, flag.Value.Set("a,b\r\n\nc\n"))
					tu.Check(t, flag.Value.Set("d"))
					tu.Equal(t, flag.Name+flag.Value.String(), flag.Name+"[a,b,c,d]")
				}
				if flag.Value.Type() == "stringToString" {
					tu.Check(t, flag.Value.Set("a=1,b=2\nc=3\n"))
					tu.Contains(t, flag.Value.String(), "a=1", "b=2", "c=3")
				}
			})
		}
	}
	if lists == 0 {
		t.Fatal("found no list flag")
	}
}

func TestAnEmptyListIsNotAMissingOne(t *testing.T) {
	cmd := &cobra.Command{}
	d := deployFlags(cmd)
	tu.Omits(t, cmd.Flags().FlagUsages(), "default []")
	tu.Check(t, cmd.ParseFlags([]string{"--cluster-zones="}))
	if d.opts.Zones == nil || len(d.opts.Zones) > 0 || d.opts.PullSecrets != nil {
		t.Fatalf("zones %#v, pull secrets %#v", d.opts.Zones, d.opts.PullSecrets)
	}
}
