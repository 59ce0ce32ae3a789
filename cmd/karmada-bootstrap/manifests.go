package main

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/input"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func manifestsCommand() *cobra.Command {
	return group("manifests", "Apply, render or remove your own YAML, on any cluster",
		manifestsChange("apply", "Apply objects with server-side apply", workflow.Run), manifestsRender(),
		manifestsChange("remove", "Delete the objects that apply created, unless they are in use", workflow.Remove))
}

var manifestHints = []hint{
	{manifests.ErrNoNamespace, "-n sets the install namespace"},
	{manifests.ErrUnknownScope, "--kubeconfig or --context names a server to ask"},
	{manifests.ErrInUse, "--force deletes objects that are in use"},
	{manifests.ErrMayBeInUse, "--force deletes without looking"},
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
	// YAML libraries leave much garbage. Without this, input just within the limits takes nearly twice the memory.
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(400 * textfile.MiB)
	}
	all, err := input.Await(cmd.Context(), func() ([]manifests.Manifest, error) { return readManifests(in.files, cmd.InOrStdin()) })
	if cmd.Context().Err() != nil {
		return nil, context.Cause(cmd.Context())
	}
	if err == nil && len(all) == 0 {
		err = errors.New("the input holds no object")
	}
	return all, usage(err)
}

// readManifests reads the files before standard input in one call, and those after it in another, so that each call's limits cover many.
func readManifests(files []string, stdin io.Reader) ([]manifests.Manifest, error) {
	i := slices.Index(files, standardStream)
	if i < 0 {
		return manifests.ReadFiles(files...)
	}
	before, errBefore := manifests.ReadFiles(files[:i]...)
	piped, err := manifests.Read("standard input", stdin)
	after, errAfter := readManifests(files[i+1:], stdin)
	return slices.Concat(before, piped, after), errors.Join(errBefore, err, errAfter)
}

type engine func(context.Context, kubernetes.Interface, []workflow.Task, ...workflow.Option) (workflow.Report, error)

func manifestsChange(verb, short string, execute engine) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " -f FILE", Short: short, Args: cobra.NoArgs, Example: "  karmada-bootstrap manifests " + verb + " -f deploy/ -n my-addon"}
	conn, r, in := connectionFlags(cmd), runnerFlags(cmd), manifestFlags(cmd)
	var all bool
	name := cmd.Flags().String("name", "manifests", "name of this set of manifests, the same for apply and remove; sets that share an object need different ones")
	if verb == "remove" {
		cmd.Flags().BoolVar(&in.opts.Force, "force", false, "delete objects even if they are in use")
		cmd.Flags().BoolVar(&all, "all", false, "also delete objects that something else created, or that another set declares")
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
		opts := r.options()
		if all {
			opts = append(opts, workflow.All())
		}
		tasks := []workflow.Task{manifests.Task(*name, dynamicClient, objects, in.opts)}
		return withHints(r.finish(execute(cmd.Context(), client, tasks, opts...)), manifestHints...)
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
		Example: `  karmada-bootstrap manifests render -f addon/ -n open-cluster-management-agent-addon`,
	}
	conn, in := connectionFlags(cmd), manifestFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		objects, err := in.read(cmd)
		if err != nil {
			return err
		}
		var client kubernetes.Interface
		if conn.named() {
			client, err = conn.client()
			if err != nil {
				return err
			}
		}
		resolved, err := manifests.Resolve(cmd.Context(), client, objects, in.opts)
		if errors.As(err, new(*workflow.Error)) {
			return err
		}
		if err != nil {
			return usage(withHints(err, manifestHints...))
		}
		return manifests.Write(cmd.OutOrStdout(), resolved)
	}
	return cmd
}
