package doctor

import (
	"cmp"
	"context"
	"slices"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func (e *exam) checkAgents(ctx context.Context, f *findings) error {
	agents, err := e.agents(ctx)
	if err != nil {
		return err
	}
	// A wide role under an agent's name is the one gap that the confining policy cannot see.
	status := Fail
	if recorded, _ := e.generator(ctx); recorded.Mode == rbac.Wildcard {
		status = Warn
	}
	var names, excess []string
	for _, agent := range agents {
		if len(agent.Excess) > 0 {
			names, excess = append(names, agent.Name), append(excess, agent.Excess...)
		}
	}
	if len(names) > 0 {
		f.add(status, "karmada-bootstrap agent remove NAME, and then agent add NAME if it is a real one, for "+some(names, ", "), "an agent's rights are too wide: %s", some(excess, "; "))
	}
	f.okIfNone("no agent's objects grant more than the standard rights")
	return nil
}

func (e *exam) checkClusterName(ctx context.Context, f *findings) error {
	name := e.ClusterName
	recorded, _ := e.generator(ctx)
	taken, takenErr := karmada.ClusterExists(ctx, e.admin, name)
	if rejoin := "choose another name; for a rebuilt member, karmada-bootstrap invite " + name + " --rejoin"; taken && recorded.Mode == rbac.Wildcard {
		f.add(Warn, rejoin, "the name %s is taken: `karmadactl register` with it would fail, and strip the live agent's rights", name)
	} else if taken {
		f.add(Warn, rejoin, "the name %s is taken: `karmadactl register` with it would fail", name)
	}

	agents, err := e.agents(ctx)
	if err != nil {
		return err
	}
	add := "karmada-bootstrap agent add " + name
	switch i := slices.IndexFunc(agents, func(a rbac.AgentStatus) bool { return a.Name == name }); {
	case i >= 0 && len(agents[i].Lacks) > 0:
		if namespace := agents[i].ClusterNamespace; namespace != "" && namespace != cmp.Or(recorded.ClusterNamespace, rbac.DefaultClusterNamespace) {
			add += " --cluster-namespace " + namespace
		}
		f.add(Fail, add, "the agent of %s lacks rights: %s", name, some(agents[i].Lacks, "; "))
	case i >= 0 || taken:
	case recorded.Mode == rbac.None:
		f.add(Fail, add, "the agent of %s lacks rights: it has none, and there is no generator to make them", name)
	default:
		f.add(Warn, add, "the agent of %s has no rights yet: `karmadactl register` makes them, and join does not", name)
	}
	if takenErr == nil {
		f.okIfNone("the name %s is free, and its agent has its rights", name)
	}
	return takenErr
}
