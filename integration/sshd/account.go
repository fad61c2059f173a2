package sshd

import (
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"clawbridge/integration/need"
)

const accountName = "clawbridge-test"

// An Account is who tests log in as.
type Account struct {
	User     string
	UID, GID int
}

// Unprivileged returns the current user or, since root would hide permission faults, an account
// that is made for tests on first use.
func Unprivileged(tb testing.TB) Account {
	tb.Helper()
	who, err := user.Current()
	if os.Geteuid() == 0 {
		who, err = testAccount(tb)
	}
	check(tb, err)
	uid, err := strconv.Atoi(who.Uid)
	check(tb, err)
	gid, err := strconv.Atoi(who.Gid)
	check(tb, err)
	return Account{who.Username, uid, gid}
}

func testAccount(tb testing.TB) (*user.User, error) {
	// The test binaries of several packages start together.
	lock, err := os.OpenFile("/run/"+accountName+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	check(tb, err)
	defer lock.Close()
	check(tb, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if who, err := user.Lookup(accountName); err == nil {
		return who, nil
	}
	// "*" matches no password but, unlike the default "!", does not lock the account.
	if out, err := exec.Command(need.Program(tb, "useradd"), "-m", "-p", "*", "-s", "/bin/bash", accountName).CombinedOutput(); err != nil {
		tb.Fatalf("useradd: %v: %s", err, out)
	}
	return user.Lookup(accountName)
}

// Mkdir makes a directory that belongs to the account.
func (a Account) Mkdir(tb testing.TB, dir string) string {
	tb.Helper()
	check(tb, os.Mkdir(dir, 0o755))
	check(tb, os.Chown(dir, a.UID, a.GID))
	return dir
}

// WriteFile writes a file that belongs to the account.
func (a Account) WriteFile(tb testing.TB, path, content string) {
	tb.Helper()
	check(tb, os.WriteFile(path, []byte(content), 0o644))
	check(tb, os.Chown(path, a.UID, a.GID))
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
