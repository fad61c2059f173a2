package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"clawbridge/internal/daemon"
	"clawbridge/policy"
)

// firstEnviron is the environment before a command has taken anything out of it.
var firstEnviron = os.Environ()

// dial reaches the daemon, or does not return; see giveWay.
func (a *app) dial(ctx context.Context, stateDir string) (*daemon.Client, error) {
	client, err := daemon.Connect(ctx, stateDir, a)
	a.giveWay(err, nil)
	return client, err
}

// giveWayNow is for a server, which cannot start again once it has answered its client.
func (a *app) giveWayNow() {
	if stateDir, err := policy.StateDir(os.Environ()); err == nil {
		a.giveWay(daemon.Retire(stateDir), nil)
	}
}

// giveWay starts the command again in the daemon's own program, if err says that the daemon is busy
// and of another build. Else an upgrade would stop all work for as long as one shell stays open.
// read is what has been taken from stdin, which is then all of it.
func (a *app) giveWay(err error, read []byte) {
	busy, ok := errors.AsType[*daemon.BusyError](err)
	if !ok {
		return
	}
	program, err := busy.Program()
	if err != nil {
		return
	}
	defer program.Close()
	if read != nil && replaceStdin(read) != nil {
		return
	}
	a.Notice(busy.Error() + "; using that build until they have ended, or until `daemon stop`")
	_ = syscall.Exec(fmt.Sprint("/proc/self/fd/", program.Fd()), os.Args, firstEnviron) // the caller reports that it is busy
}

func replaceStdin(content []byte) error {
	file, err := os.CreateTemp("", "clawbridge")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	_, err = file.WriteAt(content, 0)
	return errors.Join(err, unix.Dup2(int(file.Fd()), 0))
}
