package policy

// A Secret is inline text or a SecretRef with its provider. It is resolved only to connect.
type Secret struct {
	Inline string `json:"-"`
}
