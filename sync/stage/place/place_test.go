package place

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/localfs"
	"clawbridge/internal/order"
	"clawbridge/internal/wire"
	"clawbridge/sync/tree"
)

func connect(t *testing.T, router *wire.Router) wire.Conn {
	conn := wire.Pipe(router)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func fileEntry(content string) *tree.Entry {
	return &tree.Entry{Kind: tree.File, Size: int64(len(content)), Hash: tree.HashOf([]byte(content))}
}

// skillOf writes the file "f", and describes it as holding claimed.
func skillOf(t *testing.T, name fsbridge.Path, content, claimed string) Skill {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "f"), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return Skill{Name: name, Source: Location{Root: dir}, Contents: NewContents([]tree.Change{{Path: "f", Want: fileEntry(claimed)}})}
}

func TestASourceThatChangesOnTheWayChangesNothing(t *testing.T) {
	router := new(wire.Router)
	Serve(router, localfs.Trees{}, new(order.Feeds))
	conn, root := connect(t, router), t.TempDir()
	target := Target{Location: Location{root, "skills"}}
	if _, err := Install(t.Context(), conn, target, []Skill{skillOf(t, "a", "old", "old")}); err != nil {
		t.Fatal(err)
	}
	torn := skillOf(t, "b", "torn", "whole")
	if _, err := Install(t.Context(), conn, target, []Skill{skillOf(t, "a", "new", "new"), torn}); err == nil {
		t.Error("a torn skill was installed")
	}
	attachments := []Attachment{{"first", torn.Source.Join("f"), fileEntry("torn")}, {"second", torn.Source.Join("f"), fileEntry("whole")}}
	if paths, err := AddMedia(t.Context(), conn, nil, root, attachments, nil); err == nil || len(paths) != 1 {
		t.Errorf("a torn attachment: %q, %v", paths, err)
	}
	content, _ := os.ReadFile(root + "/skills/a/f")
	skills, _ := os.ReadDir(root + "/skills")
	media, _ := os.ReadDir(root + "/media/inbound")
	if string(content) != "old" || len(skills) != 2 || len(media) != 2 {
		t.Errorf("left %q, %v and %v", content, skills, media)
	}
}

func TestAGuestGetsOnlyWhatWasOffered(t *testing.T) {
	for _, needs := range [][][]int{{{1}}, {{-1}}, {{0, 0}}, {{0}, {0}}, {}} {
		router := new(wire.Router)
		installMethod.Handle(router, func(ctx context.Context, _ installRequest, s *wire.Stream) error {
			err := s.Send(needs)
			<-ctx.Done()
			return err
		})
		if _, err := Install(t.Context(), connect(t, router), Target{}, []Skill{skillOf(t, "a", "x", "x")}); !errors.Is(err, errNotOffered) {
			t.Errorf("asking for %v: %v", needs, err)
		}
	}
}

func TestAGuestCannotNameOtherPathsAsMedia(t *testing.T) {
	attachments := []Attachment{{"f", skillOf(t, "a", "x", "x").Source.Join("f"), fileEntry("x")}}
	for _, paths := range [][]fsbridge.Path{{"elsewhere"}, {"media/inbound/../../x"}, {"media/inbound/a", "media/inbound/b"}, {}} {
		router := new(wire.Router)
		mediaMethod.Handle(router, func(_ context.Context, _ mediaRequest, s *wire.Stream) error { return s.Send(mediaReply{Paths: paths}) })
		if got, err := AddMedia(t.Context(), connect(t, router), nil, "/w", attachments, nil); err == nil || got != nil {
			t.Errorf("%q: got %q, %v", paths, got, err)
		}
	}
}
