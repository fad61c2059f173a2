package sshd

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"os"
	"testing"

	"golang.org/x/crypto/ssh"
)

// A Key is a key pair with its private half in File.
type Key struct {
	ssh.Signer
	Private crypto.PrivateKey
	File    string
}

// NewKey writes a new Ed25519 key to file.
func NewKey(tb testing.TB, file string) Key {
	tb.Helper()
	_, private, err := ed25519.GenerateKey(rand.Reader)
	check(tb, err)
	return saveKey(tb, file, private)
}

func newECDSAKey(tb testing.TB, file string) Key {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(tb, err)
	return saveKey(tb, file, private)
}

func saveKey(tb testing.TB, file string, private crypto.PrivateKey) Key {
	block, err := ssh.MarshalPrivateKey(private, "")
	check(tb, err)
	check(tb, os.WriteFile(file, pem.EncodeToMemory(block), 0o600))
	signer, err := ssh.NewSignerFromKey(private)
	check(tb, err)
	return Key{signer, private, file}
}

// Authorized is the public half, as a line of authorized_keys.
func (k Key) Authorized() string { return string(ssh.MarshalAuthorizedKey(k.PublicKey())) }
