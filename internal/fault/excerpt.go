package fault

// An Excerpt keeps the start of what a program writes, enough for an error message.
type Excerpt []byte

func (e *Excerpt) Write(p []byte) (int, error) {
	*e = append(*e, p[:min(len(p), 500-len(*e))]...)
	return len(p), nil
}
