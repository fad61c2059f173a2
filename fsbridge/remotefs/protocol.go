// Package remotefs is the [fsbridge.FS] of a directory in the sandbox: [Open] on the host, [Serve]
// in the guest.
//
// Every operation is one call and one round trip, whatever its size. Each names the tree's
// directory, so the guest keeps nothing for a tree, and a root that is made anew is simply found.
// An open file is held by a stream that says nothing: the guest closes the file when that stream
// ends, so none outlives its session. Nothing is cached, and all that the guest says is checked.
package remotefs

import (
	"io/fs"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
)

// MaxListingBytes bounds the memory that one directory may take on the host: about two million
// entries.
const MaxListingBytes = 256 << 20

const (
	entryBytes  = 112 // of a fsbridge.Entry, without its strings
	pageEntries = 1024
	chunkBytes  = 1 << 20 // the guest reads and writes this much at a time
)

// A request is one operation on Path, in the tree at Dir.
type request[Args any] struct {
	_    struct{} `cbor:",toarray"`
	Dir  string
	Path fsbridge.Path
	Args Args
}

type renameArgs struct {
	To  fsbridge.Path
	How fsbridge.RenameMode
}

type openArgs struct {
	Flags fsbridge.OpenFlags
	Perm  fs.FileMode
}

const (
	statMethod    = wire.Method[request[wire.None], fsbridge.Info]("fs.stat")
	mkdirMethod   = wire.Method[request[fs.FileMode], wire.None]("fs.mkdir")
	symlinkMethod = wire.Method[request[string], wire.None]("fs.symlink")
	linkMethod    = wire.Method[request[fsbridge.Path], wire.None]("fs.link")
	renameMethod  = wire.Method[request[renameArgs], wire.None]("fs.rename")
	unlinkMethod  = wire.Method[request[wire.None], wire.None]("fs.unlink")
	rmdirMethod   = wire.Method[request[wire.None], wire.None]("fs.rmdir")
	setAttrMethod = wire.Method[request[fsbridge.Attr], wire.None]("fs.setattr")
	syncDirMethod = wire.Method[request[wire.None], wire.None]("fs.syncdir")
	spaceMethod   = wire.Method[request[wire.None], fsbridge.Space]("fs.space")

	// listMethod answers with pages of entries.
	listMethod = wire.StreamMethod[request[wire.None]]("fs.list")
	// openMethod answers with a handle, and ends with the result of closing the file.
	openMethod = wire.StreamMethod[request[openArgs]]("fs.open")
)

// A handle names an open file. It is random, so that one from an earlier guest names nothing.
type handle uint64

type fileRequest[Args any] struct {
	_    struct{} `cbor:",toarray"`
	File handle
	Args Args
}

type span struct{ Offset, Size int64 }

const (
	fileStatMethod    = wire.Method[fileRequest[wire.None], fsbridge.Info]("file.stat")
	fileSetAttrMethod = wire.Method[fileRequest[fsbridge.Attr], wire.None]("file.setattr")
	fileSyncMethod    = wire.Method[fileRequest[wire.None], wire.None]("file.sync")

	// readMethod answers with raw bytes, fewer than asked at the end of the file.
	readMethod = wire.StreamMethod[fileRequest[span]]("file.read")
	// writeMethod takes raw bytes after its request.
	writeMethod = wire.StreamMethod[fileRequest[span]]("file.write")
)
