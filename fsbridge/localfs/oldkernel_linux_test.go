package localfs_test

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The suite runs again as an ordinary user, in a process whose newer system calls are refused as
// an old kernel or container runtime refuses them: the walk, and the other ways to chmod and rename.
func TestConformanceWithoutNewSystemCalls(t *testing.T) {
	if name := os.Getenv(oldKernel); name != "" {
		errno := map[string]unix.Errno{"ENOSYS": unix.ENOSYS, "EPERM": unix.EPERM}[name]
		refuse(t, map[uint32]unix.Errno{unix.SYS_OPENAT2: errno, unix.SYS_FCHMODAT2: errno})
		if _, err := unix.Openat2(unix.AT_FDCWD, "/", &unix.OpenHow{}); !errors.Is(err, errno) {
			t.Fatalf("openat2 is not filtered: %v", err)
		}
		if os.Getuid() == 0 {
			const nobody = 65534
			if err := errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody), os.Chdir("/")); err != nil {
				t.Fatal(err)
			}
		}
		TestConformance(t)
		return
	}
	for _, name := range []string{"ENOSYS", "EPERM"} {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), oldKernel+"="+name, "TMPDIR=/tmp")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+"/Rename") {
			t.Errorf("with %s: %v\n%s", name, err, out)
		}
	}
}

// refuse fails the given calls, and renameat2 with any flag as NFS does, in every thread.
func refuse(t *testing.T, calls map[uint32]unix.Errno) {
	const (
		load, jumpIfEqual, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
		fifthArgument             = 16 + 4*8 // in struct seccomp_data
	)
	filter := []unix.SockFilter{{Code: load}}
	for call, errno := range calls {
		filter = append(filter,
			unix.SockFilter{Code: jumpIfEqual, K: call, Jf: 1},
			unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter,
		unix.SockFilter{Code: jumpIfEqual, K: unix.SYS_RENAMEAT2, Jf: 3},
		unix.SockFilter{Code: load, K: fifthArgument},
		unix.SockFilter{Code: jumpIfEqual, K: 0, Jt: 1},
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
}
