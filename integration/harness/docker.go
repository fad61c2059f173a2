package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/docker/docker/api/types/container"

	"clawbridge/integration/dockerd"
)

func init() {
	Backends = append(Backends, Backend{"docker", Docker})
	AtExit(func() {
		if err := dockerd.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stopping the Docker engine:", err)
		}
	})
}

// Docker uses a real engine, and an image that has nothing but busybox.
func Docker(e *Env) {
	engine := dockerd.Shared(e.T)
	e.Environ = append(e.Environ, engine.Env())
	e.Sandboxed("docker")
	e.SetSandbox("docker.image", dockerd.Busybox)
	e.SetSandbox("docker.containerPrefix", e.containerPrefix())
	e.T.Cleanup(func() {
		for _, c := range e.Containers() {
			e.Check(engine.ContainerRemove(context.Background(), c.ID, container.RemoveOptions{Force: true, RemoveVolumes: true}))
		}
	})
}

func (e *Env) containerPrefix() string { return filepath.Base(e.Dir) + "-" }

// Containers lists those that the Env has made, running or not.
func (e *Env) Containers() []container.Summary {
	return dockerd.Shared(e.T).Containers(e.T, e.containerPrefix())
}
