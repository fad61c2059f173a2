package sshd

import (
	"os/exec"
	"os/user"
	"strings"

	"clawbridge/integration/need"
)

// Dropbear runs that server instead. It has no config file, and one host key.
func Dropbear(s *Server) {
	need.Root(s.tb)
	who, err := user.Lookup(s.User)
	check(s.tb, err)
	key := s.path("host_dropbear")
	check(s.tb, exec.Command(need.Program(s.tb, "dropbearconvert"), "openssh", "dropbear", s.HostKeys[0].File, key).Run())
	s.WriteFile(s.tb, s.Mkdir(s.tb, s.Home+"/.ssh")+"/authorized_keys", s.Identity.Authorized())
	// It reads keys from the account's true home, so it is shown ours there.
	s.argv = append(append([]string{"env", "-i"}, strings.Fields(s.loginEnv())...),
		need.Program(s.tb, "unshare"), "--mount", "sh", "-c", `mount --bind "$HOME" "$0" && exec "$@"`, who.HomeDir,
		need.Program(s.tb, "dropbear"), "-i", "-e", "-s", "-r", key)
}
