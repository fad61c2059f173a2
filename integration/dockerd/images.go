package dockerd

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/docker/docker/api/types/image"
)

// Busybox is an image with no GNU tools, no python and no C library. It has the user "worker", 1234.
const Busybox = "clawbridge-test:busybox"

func (e *Engine) importBusybox(busybox string) error {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return err
	}
	applets, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return err
	}
	var root bytes.Buffer
	packer := tar.NewWriter(&root)
	add := func(header tar.Header, content string) {
		header.Size = int64(len(content))
		err = errors.Join(err, packer.WriteHeader(&header))
		_, _ = io.WriteString(packer, content) // a failure shows at the next header
	}
	for _, dir := range []string{"bin", "etc", "usr", "var"} {
		add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}, "")
	}
	add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777}, "")
	add(tar.Header{Typeflag: tar.TypeSymlink, Name: "usr/bin", Linkname: "../bin"}, "")
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, "root:x:0:0::/:/bin/sh\nworker:x:1234:1235::/:/bin/sh\n")
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, string(program))
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}, "")
		}
	}
	if err := errors.Join(err, packer.Close()); err != nil {
		return err
	}
	return e.Import(Busybox, &root)
}

// Import makes an image of a tar archive, since tests pull nothing.
func (e *Engine) Import(tag string, root io.Reader) error {
	ctx := context.Background()
	progress, err := e.ImageImport(ctx, image.ImportSource{Source: root, SourceName: "-"}, tag, image.ImportOptions{})
	if err != nil {
		return err
	}
	defer progress.Close()
	if _, err := io.Copy(io.Discard, progress); err != nil {
		return err
	}
	_, err = e.CheckImage(ctx, tag)
	return err
}
