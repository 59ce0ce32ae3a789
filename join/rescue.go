package join

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// sharedMemory is often the one folder that a container with a read-only root may write to.
const sharedMemory = "/dev/shm"

// rescue saves credentials that no output holds. It always returns an error, which says where they are.
func (o Outputs) rescue(ctx context.Context, creds Credentials) error {
	home, _ := os.UserHomeDir()
	dirs := []string{os.TempDir(), home, ".", filepath.Dir(o.KubeconfigFile), filepath.Dir(o.ValuesFile)}
	if path, ok := saveInAny(creds, dirs...); ok {
		return savedIn(path)
	}
	// A Secret outlives a pod, which shared memory does not.
	if o.Member != nil {
		name := SecretName + "-rescued-" + strings.ToLower(rand.Text()[:5])
		if _, err := o.store(ctx, creds.secretTask(o.Namespace, name)); err == nil {
			return savedIn(fmt.Sprintf("the member's Secret %s/%s", o.Namespace, name))
		}
	}
	if path, ok := saveInAny(creds, sharedMemory); ok {
		return savedIn(path)
	}
	return errors.New("the agent's kubeconfig could not be saved anywhere, so the next attempt needs a new invitation or a token")
}

func saveInAny(creds Credentials, dirs ...string) (path string, ok bool) {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		private, err := os.MkdirTemp(dir, "karmada-bootstrap-")
		if err != nil {
			continue
		}
		if path, err = filepath.Abs(filepath.Join(private, "kubeconfig")); err == nil && creds.WriteKubeconfig(path) == nil {
			return path, true
		}
		_ = os.Remove(private)
	}
	return "", false
}

func savedIn(place string) error {
	return fmt.Errorf("the agent's kubeconfig is saved in %s instead", place)
}
