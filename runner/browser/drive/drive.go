// Package drive is the browser tool: it works a Chromium over the DevTools protocol (CDP).
//
// A [Driver] keeps one connection for each [Endpoint] and stays attached to the tabs that it has
// used, so a warm call costs only its own few messages. A snapshot gives elements refs, which later
// calls name; a ref is good until its tab loads another document. Tabs belong to the browser, and
// outlive the driver.
//
// The browser is not trusted: its messages are bounded, and none can crash the process.
package drive

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"clawbridge/internal/fault"
	"clawbridge/runner/tools"
)

// Limits of one call.
const (
	defaultTimeout  = 30 * time.Second
	maxTimeout      = 2 * time.Minute
	defaultMaxChars = 32_000
	maxChars        = 1_000_000
)

// A Request holds the tool's parameters.
type Request struct {
	Action     string  `json:"action"`
	Target     string  `json:"target"`
	ControlURL string  `json:"controlUrl"`
	TargetID   string  `json:"targetId"`
	URL        string  `json:"url"`
	Ref        string  `json:"ref"`
	Selector   string  `json:"selector"`
	Text       *string `json:"text"`
	Submit     bool    `json:"submit"`
	Key        string  `json:"key"`
	Fn         string  `json:"fn"`
	FullPage   bool    `json:"fullPage"`
	Confirm    bool    `json:"confirm"` // answer a dialog with OK
	Offset     int     `json:"offset"`
	MaxChars   int     `json:"maxChars"`
	TimeoutMs  float64 `json:"timeoutMs"`
}

// A Result is what a call found.
type Result struct {
	Text    string
	Image   []byte
	Note    string
	Details Details
}

// Details are a result's facts, for scripts.
type Details struct {
	Tab
	Status int   `json:"status,omitzero"` // of HTTP
	Tabs   []Tab `json:"tabs,omitzero"`
}

// A Tab is a page of the browser.
type Tab struct {
	TargetID string `json:"targetId,omitzero"`
	URL      string `json:"url,omitzero"`
	Title    string `json:"title,omitzero"`
}

func (t Tab) String() string { return fmt.Sprintf("%s %q %s", t.TargetID, t.Title, t.URL) }

// Actions lists what a request can ask for.
func Actions() []string {
	return []string{"tabs", "open", "navigate", "focus", "close", "snapshot", "screenshot", "click", "type", "press", "evaluate"}
}

// Check refuses a request that lacks what its action needs, before any browser is started for it.
func (r Request) Check() error {
	if !slices.Contains(Actions(), r.Action) {
		return tools.ErrInvalidArgs.Errorf("there is no action %.40q; choose one of %s", r.Action, strings.Join(Actions(), ", "))
	}
	var lacks string
	switch {
	case r.Ref != "" && r.Selector != "":
		return tools.ErrInvalidArgs.Errorf("give ref or selector, not both")
	case (r.Action == "open" || r.Action == "navigate") && r.URL == "":
		lacks = "url"
	case (r.Action == "click" || r.Action == "type") && !r.hasElement():
		lacks = "ref or selector"
	case r.Action == "type" && r.Text == nil:
		lacks = "text"
	case r.Action == "press" && r.Key == "":
		lacks = "key"
	case r.Action == "evaluate" && r.Fn == "":
		lacks = "fn"
	case r.Action == "focus" && r.TargetID == "":
		lacks = "targetId"
	default:
		return nil
	}
	return tools.ErrInvalidArgs.Errorf("%s needs %s", r.Action, lacks)
}

func (r Request) hasElement() bool { return r.Ref != "" || r.Selector != "" }

func (r Request) timeout() time.Duration {
	if r.TimeoutMs <= 0 {
		return defaultTimeout
	}
	return time.Duration(min(r.TimeoutMs, float64(maxTimeout.Milliseconds())) * float64(time.Millisecond))
}

func (r Request) maxChars() int { return min(cmp.Or(max(r.MaxChars, 0), defaultMaxChars), maxChars) }

// A Driver carries out requests. It is safe for concurrent use, and its zero value is ready.
type Driver struct {
	mu          sync.Mutex
	connections map[string]*connection
}

// Do carries out a request that passed [Request.Check]. Each session has a current tab of its own.
func (d *Driver) Do(ctx context.Context, endpoint Endpoint, session string, r Request) (result Result, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout(),
		fault.WithFix(fault.Unavailable.Errorf("%s took longer than %v", r.Action, r.timeout()), "raise timeoutMs, or close the tab if it hangs"))
	defer cancel()
	defer func() {
		// chromedp and its types take the shape of an answer on trust.
		if cause := recover(); cause != nil {
			err = fault.Unavailable.Errorf("the browser's answer is malformed: %v", cause)
		}
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	if r.Action == "open" || r.Action == "navigate" {
		if err := endpoint.checkPage(r.URL); err != nil {
			return Result{}, err
		}
	}
	c, err := d.connection(ctx, endpoint)
	if err != nil {
		return Result{}, err
	}
	return c.do(ctx, session, r)
}

func (d *Driver) connection(ctx context.Context, endpoint Endpoint) (*connection, error) {
	if c := d.keep(endpoint.URL, nil); c != nil {
		return c, nil
	}
	c, err := connect(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	kept := d.keep(endpoint.URL, c)
	if kept != c {
		c.end() // another call was faster
	}
	return kept, nil
}

// keep returns the live connection to address, which becomes fresh if there is none.
func (d *Driver) keep(address string, fresh *connection) *connection {
	d.mu.Lock()
	defer d.mu.Unlock()
	for address, c := range d.connections {
		if c.life.Err() != nil {
			delete(d.connections, address)
		}
	}
	if d.connections == nil {
		d.connections = map[string]*connection{}
	}
	if d.connections[address] == nil && fresh != nil {
		d.connections[address] = fresh
	}
	return d.connections[address]
}

// Close ends the connections, and leaves the tabs open.
func (d *Driver) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.connections {
		c.end()
	}
}

// clip shortens text from a page to limit bytes.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
