package tools_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"clawbridge/fsbridge/localfs"
	"clawbridge/runner/process"
	"clawbridge/runner/tools"
	"clawbridge/runner/tools/textedit"
)

// newSession returns the tools for a new directory of this machine, which holds greeting.txt.
func newSession() (session *tools.Session, done func()) {
	dir := must(os.MkdirTemp("", "example"))
	box := tools.New(tools.Machine{Trees: localfs.Trees{}, Starter: process.Local{}})
	session = box.Session(tools.Settings{Workspace: tools.Mount{Path: dir}, Yield: time.Minute, Keep: time.Minute})
	must(session.Write(context.Background(), tools.WriteArgs{Path: "greeting.txt", Content: "hello\nworld\n"}))
	return session, func() { box.Close(); os.RemoveAll(dir) }
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	box := tools.New(tools.Machine{Trees: localfs.Trees{}, Starter: process.Local{}})
	defer box.Close()
	session := box.Session(tools.Settings{Workspace: tools.Mount{Path: must(os.Getwd()), ReadOnly: true}})

	_, err := session.Read(context.Background(), tools.ReadArgs{Path: "../backend.go"})
	fmt.Println(err)
	// Output: ../backend.go leads outside the workspace and its mounts
}

func ExampleSession_Exec() {
	session, done := newSession()
	defer done()
	result := must(session.Exec(context.Background(), tools.ExecArgs{Command: "sort -r greeting.txt"}))
	fmt.Println(result.Text, *result.Exec.ExitCode)
	// Output:
	// world
	// hello 0
}

func ExampleSession_Process() {
	session, done := newSession()
	defer done()
	ctx := context.Background()
	id := must(session.Exec(ctx, tools.ExecArgs{Command: "cat", Background: true})).Exec.SessionID
	must(session.Process(ctx, tools.ProcessArgs{Action: "write", SessionID: id, Data: "ping\n"}))
	fmt.Println(must(session.Process(ctx, tools.ProcessArgs{Action: "poll", SessionID: id, Timeout: new(30_000.0)})).Text)
	// Output:
	// ping
	//
	// Process still running.
}

func ExampleSession_Read() {
	session, done := newSession()
	defer done()
	fmt.Println(must(session.Read(context.Background(), tools.ReadArgs{Path: "greeting.txt", Limit: new(1)})).Text)
	// Output:
	// hello
	//
	// [1 more line in file. Use offset=2 to continue.]
}

func ExampleSession_Write() {
	session, done := newSession()
	defer done()
	result := must(session.Write(context.Background(), tools.WriteArgs{Path: "new/dir/notes.txt", Content: "a note\n"}))
	fmt.Println(*result.Change.Created)
	// Output: true
}

func ExampleSession_Edit() {
	session, done := newSession()
	defer done()
	edits := []textedit.Edit{{Old: "hello", New: "goodbye"}}
	fmt.Println(must(session.Edit(context.Background(), tools.EditArgs{Path: "greeting.txt", Edits: edits})).Change.Diff)
	// Output:
	// -1 hello
	// +1 goodbye
	//  2 world
}

func ExampleSession_ApplyPatch() {
	session, done := newSession()
	defer done()
	fmt.Println(must(session.ApplyPatch(context.Background(), tools.PatchArgs{Input: `*** Begin Patch
*** Update File: greeting.txt
@@ hello
-world
+everyone
*** Add File: reply.txt
+hi
*** End Patch`})).Text)
	// Output:
	// Success. Updated the following files:
	// A reply.txt
	// M greeting.txt
}
