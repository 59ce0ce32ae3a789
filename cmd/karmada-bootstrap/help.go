package main

import (
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

const program = "karmada-bootstrap"

// rootCommand lists the commands by where they run, each section in the order in which a user meets them.
func rootCommand() *cobra.Command {
	root := group(program, "Prepare a Karmada control plane for pull-mode members, and add them")
	root.Long = `Prepare a Karmada control plane for pull-mode members, and add them.

Run "init" once, and then "enroll" for each member. For a cluster whose kubeconfig
you lack, "invite" prints a command to run there. "doctor" says what is wrong.`
	root.Example = initExample + "\n" + enrollExample
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"On the control plane:", []*cobra.Command{initCommand(), enrollCommand(), inviteCommand(), approveCommand(), agentCommand(), tokenCommand(), choicesCommand(), removeCommand()}},
		{"On a member:", []*cobra.Command{joinCommand(), memberCommand()}},
		{"On either:", []*cobra.Command{doctorCommand()}},
		{"As a service, on the host cluster:", []*cobra.Command{controllerCommand()}},
		{"With no server:", []*cobra.Command{renderCommand(), permissionsCommand(), versionCommand()}},
		{"Not for Karmada:", []*cobra.Command{manifestsCommand(), ocmCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.SetHelpCommandGroupID("With no server:")
	root.SetCompletionCommandGroupID("With no server:")
	root.Version = versionLine()
	root.SetVersionTemplate("{{.Version}}\n")
	// cobra's own flag would also take -v, which is the log level to kubectl's users.
	root.Flags().Bool("version", false, "print the version")
	return root
}

func init() { cobra.EnableCommandSorting = false }

// The recommended path.
const (
	exampleImage  = " --agent-image docker.io/karmada/karmada-agent:v1.18.0"
	initExample   = "  karmada-bootstrap init --endpoint karmada.example:5443"
	enrollExample = "  karmada-bootstrap enroll member1 --member-kubeconfig member1.config" + exampleImage
)

// walk visits cmd and every command below it.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// kubectl runs a plugin by a file's name that starts with the first, and completes it by the second.
const (
	pluginPrefix     = "kubectl-"
	completionPrefix = "kubectl_complete-"
)

// asPlugin has the help and the hints use the name by which kubectl runs the program at path, if it is a plugin's.
func asPlugin(root *cobra.Command, path string) {
	file, isPlugin := strings.CutPrefix(strings.TrimSuffix(filepath.Base(path), ".exe"), pluginPrefix)
	if !isPlugin {
		return
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(file)}
	walk(root, func(cmd *cobra.Command) { cmd.Example = renamed(root, cmd.Example) })
	root.SetErr(renaming{root.ErrOrStderr(), root})
}

// commandInText takes in a "kubectl" before the name, so that a command is not renamed twice.
var commandInText = regexp.MustCompile(`\b(?:kubectl )?` + program + ` [a-z]+`)

// renamed returns text with each of our commands under the name by which the user runs them.
func renamed(cmd *cobra.Command, text string) string {
	root := cmd.Root()
	return commandInText.ReplaceAllStringFunc(text, func(words string) string {
		name := strings.TrimPrefix(words, program+" ")
		for _, sub := range root.Commands() {
			if sub.Name() == name {
				return root.DisplayName() + " " + name
			}
		}
		return words
	})
}

// renaming is standard error, where each message is one write. A command on standard
// output is for another machine, which may not have the plugin, and keeps its name.
type renaming struct {
	io.Writer
	root *cobra.Command
}

func (r renaming) Write(p []byte) (int, error) {
	_, err := io.WriteString(r.Writer, renamed(r.root, string(p)))
	return len(p), err
}
