package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func manifestsCommand() *cobra.Command {
	return group("manifests", "Apply, render or remove your own YAML, on any cluster",
		manifestsChange("apply", "Apply objects with server-side apply", workflow.Run), manifestsRender(),
		manifestsChange("remove", "Delete the objects that apply created, unless they are in use", workflow.Remove))
}

// manifestInput holds the flags that say which objects, and where they go.
type manifestInput struct {
	files []string
	opts  manifests.Options
}

func manifestFlags(cmd *cobra.Command) *manifestInput {
	in := &manifestInput{}
	cmd.Flags().StringArrayVarP(&in.files, "filename", "f", nil, "`file` or folder of YAML or JSON; - for standard input; may be repeated")
	cmd.Flags().StringVarP(&in.opts.Namespace, "namespace", "n", "", "install namespace, for objects that name none")
	cmd.Flags().BoolVar(&in.opts.MoveAll, "move-all", false, "move every object and ServiceAccount subject into the install namespace")
	require(cmd, "filename")
	return in
}

func (in *manifestInput) read(cmd *cobra.Command) ([]manifests.Manifest, error) {
	var (
		all      []manifests.Manifest
		problems []error
	)
	for _, file := range in.files {
		read := func() ([]manifests.Manifest, error) { return manifests.ReadFiles(file) }
		if file == standardStream {
			read = func() ([]manifests.Manifest, error) { return manifests.Read("standard input", cmd.InOrStdin()) }
		}
		more, err := read()
		all, problems = append(all, more...), append(problems, err)
	}
	err := errors.Join(problems...)
	if err == nil && len(all) == 0 {
		err = errors.New("the input holds no object")
	}
	return all, wrongCall(err)
}

type engine func(context.Context, kubernetes.Interface, []workflow.Task, ...workflow.Option) (workflow.Report, error)

func manifestsChange(verb, short string, execute engine) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " -f FILE", Short: short, Args: cobra.NoArgs}
	conn, r, in := connectionFlags(cmd), runnerFlags(cmd), manifestFlags(cmd)
	var all bool
	name := "manifests"
	if verb == "apply" {
		cmd.Flags().StringVar(&name, "name", name, "name of this set of manifests; sets that share an object need different ones")
	}
	if verb == "remove" {
		cmd.Flags().BoolVar(&in.opts.Force, "force", false, "delete objects even if they are in use")
		cmd.Flags().BoolVar(&all, "all", false, "also delete objects that something else created")
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		objects, err := in.read(cmd)
		if err != nil {
			return err
		}
		config, err := conn.config()
		if err != nil {
			return err
		}
		client, err := newClient(config)
		if err != nil {
			return err
		}
		dynamicClient, err := dynamic.NewForConfig(config)
		if err != nil {
			return err
		}
		if all {
			r.more = append(r.more, workflow.All())
		}
		return r.call(func(opts ...workflow.Option) (workflow.Report, error) {
			return execute(cmd.Context(), client, []workflow.Task{manifests.Task(name, dynamicClient, objects, in.opts)}, opts...)
		})
	}
	return cmd
}

func manifestsRender() *cobra.Command {
	cmd := &cobra.Command{
		Use: "render -f FILE", Args: cobra.NoArgs,
		Short: "Print the objects with their namespaces filled in",
		Long: `Print the objects with their namespaces filled in, ready for kubectl or for
"clusteradm addon create". A server is asked about custom kinds only if
--kubeconfig or --context is given.`,
	}
	conn, in := connectionFlags(cmd), manifestFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		objects, err := in.read(cmd)
		if err != nil {
			return err
		}
		var client kubernetes.Interface
		if conn.named() {
			if client, err = conn.client(); err != nil {
				return err
			}
		}
		resolved, err := manifests.Resolve(cmd.Context(), client, objects, in.opts)
		if errors.As(err, new(*workflow.Error)) {
			return err
		}
		if err != nil {
			return wrongCall(err)
		}
		return manifests.Write(cmd.OutOrStdout(), resolved)
	}
	return cmd
}
