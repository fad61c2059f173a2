// Dial connects to the unix socket that is its first argument. With a second, it first listens there
// itself, and with a third it stays. It runs in images that have no program for this.
package main

import (
	"os"
	"syscall"
	"time"
)

func main() {
	address := &syscall.SockaddrUnix{Name: os.Args[1]}
	if len(os.Args) > 2 {
		server := socket()
		check(syscall.Bind(server, address))
		check(syscall.Listen(server, 8))
	}
	check(syscall.Connect(socket(), address))
	if len(os.Args) > 3 {
		time.Sleep(time.Hour)
	}
}

func socket() int {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	check(err)
	return fd
}

func check(err error) {
	if err != nil {
		os.Stdout.WriteString(err.Error() + "\n")
		os.Exit(1)
	}
}
