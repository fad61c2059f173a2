package drive

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/chromedp/cdproto"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/cdp/jsonv2"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"

	"clawbridge/internal/fault"
	"clawbridge/runner/tools"
)

// Bounds on what a browser can make us hold or pass on.
const (
	maxMessageBytes = 64 << 20
	maxTabs         = 500
	maxLabelBytes   = 2000
)

// A connection is one WebSocket to a browser.
type connection struct {
	sandboxed bool
	socket    *websocket.Conn
	browser   *chromedp.Browser
	life      context.Context // chromedp's, from which tabs take the browser
	end       context.CancelFunc

	mu       sync.Mutex
	tabs     map[string]*tab           // by target id
	sessions map[target.SessionID]*tab // those that are attached
	current  map[string]string         // an agent's session to a target id
}

var _ chromedp.Transport = (*connection)(nil)

func connect(ctx context.Context, endpoint Endpoint) (*connection, error) {
	c := &connection{sandboxed: endpoint.Sandboxed, tabs: map[string]*tab{}, sessions: map[target.SessionID]*tab{}, current: map[string]string{}}
	address, err := endpoint.Socket(ctx)
	if err == nil {
		c.socket, _, err = websocket.Dial(ctx, address.String(), &websocket.DialOptions{HTTPClient: endpoint.client()})
	}
	if err != nil {
		return nil, fault.Unavailable.Errorf("connecting to the browser: %w", withoutAddress(err))
	}
	c.socket.SetReadLimit(maxMessageBytes)
	life, end := context.WithCancel(context.Background())
	c.life, _ = chromedp.NewContext(life)
	c.end = end
	// What chromedp would log is the browser's text, or a failure that the call reports too.
	if c.browser, err = chromedp.NewBrowserTransport(c.life, c, chromedp.WithBrowserLogf(func(string, ...any) {})); err != nil {
		end()
		return nil, errors.Join(err, c.Close())
	}
	chromedp.FromContext(c.life).Browser = c.browser
	return c, nil
}

// Read keeps a page's events from chromedp, which would build a copy of each DOM from them, without
// bound and in goroutines whose panic nothing could catch. A tab sees its events before any answer
// that followed them.
func (c *connection) Read(ctx context.Context, message *cdproto.Message) error {
	for {
		*message = cdproto.Message{}
		_, data, err := c.socket.Read(ctx)
		if err == nil {
			err = jsonv2.Unmarshal(data, message, chromedp.DefaultUnmarshalOptions)
		}
		switch {
		case err != nil:
			return err
		case message.Method == "":
			return nil
		case message.SessionID == "" && string(message.Method) == target.DetachedFromTarget.Method:
			var event target.EventDetachedFromTarget
			if jsonv2.Unmarshal(message.Params, &event) == nil {
				c.forget(c.attached(event.SessionID))
			}
			return nil
		}
		if t := c.attached(message.SessionID); t != nil {
			t.observe(string(message.Method), message.Params)
		}
	}
}

func (c *connection) Write(ctx context.Context, message *cdproto.Message) error {
	data, err := jsonv2.Marshal(message, chromedp.DefaultMarshalOptions)
	if err != nil {
		return err
	}
	return c.socket.Write(ctx, websocket.MessageText, data)
}

// Close is called by chromedp when the connection has ended, for whatever reason.
func (c *connection) Close() error {
	c.end()
	return c.socket.CloseNow()
}

func (c *connection) attached(session target.SessionID) *tab {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sessions[session]
}

func (c *connection) do(ctx context.Context, session string, r Request) (Result, error) {
	if r.Action == "tabs" {
		return c.describeTabs(ctx, session)
	}
	id, err := c.choose(ctx, session, r)
	if err != nil {
		return Result{}, err
	}
	if r.Action == "close" {
		return c.closeTab(ctx, id)
	}
	t, err := c.take(ctx, id)
	if err != nil {
		return Result{}, err
	}
	defer t.release()
	if err := c.checkTab(ctx, id, r); err != nil {
		return Result{}, err
	}
	c.mu.Lock()
	c.current[session] = id
	c.mu.Unlock()
	result, err := t.do(ctx, r)
	if err != nil {
		return Result{}, err
	}
	if result.Details.TargetID == "" {
		info, err := cdp.Call(ctx, c.browser, target.GetTargetInfo, target.GetTargetInfoParams{TargetID: target.ID(id)})
		if err != nil { // a click may close its tab
			info.TargetInfo = &target.Info{TargetID: target.ID(id)}
		}
		result.Details.Tab = tabOf(info.TargetInfo)
	}
	if r.Action != "evaluate" {
		result.Text = strings.TrimSpace("Tab " + result.Details.String() + "\n" + result.Text)
	}
	return result, nil
}

// choose returns the tab that r is for. In somebody's own browser, no tab is taken unless named.
func (c *connection) choose(ctx context.Context, session string, r Request) (id string, err error) {
	if r.Action == "open" {
		return c.newTab(ctx)
	}
	if id = r.TargetID; id == "" {
		c.mu.Lock()
		id = c.current[session]
		c.mu.Unlock()
	}
	c.mu.Lock()
	known := c.tabs[id] != nil
	c.mu.Unlock()
	if known {
		return id, nil
	}
	tabs, err := c.list(ctx)
	if err != nil {
		return "", err
	}
	for _, tab := range tabs {
		if tab.TargetID == id || r.TargetID == "" && id == "" && c.sandboxed {
			return tab.TargetID, nil
		}
	}
	switch {
	case r.TargetID != "":
		err = tools.ErrInvalidArgs.Errorf("there is no tab %.80q", r.TargetID)
	case r.Action == "navigate":
		return c.newTab(ctx)
	default:
		err = tools.ErrInvalidArgs.Errorf("this session has no current tab")
	}
	return "", fault.WithFix(err, "open one, or give a targetId from the action tabs")
}

// checkTab keeps a call out of a file or a settings page that is open in somebody's own browser.
// A script there could go on to any file of that machine.
func (c *connection) checkTab(ctx context.Context, id string, r Request) error {
	if c.sandboxed || r.Action == "open" || r.Action == "navigate" {
		return nil
	}
	info, err := cdp.Call(ctx, c.browser, target.GetTargetInfo, target.GetTargetInfoParams{TargetID: target.ID(id)})
	if err != nil {
		return err
	}
	// A tab has no address until its first page has arrived.
	if address := info.TargetInfo.URL; address != "" && !isWebPage(strings.TrimPrefix(address, "blob:")) {
		return fault.WithFix(fault.Denied.Errorf("the tab shows %.200q, which is no web page", address), "open a tab of your own")
	}
	return nil
}

func (c *connection) newTab(ctx context.Context) (string, error) {
	created, err := cdp.Call(ctx, c.browser, target.CreateTarget, target.CreateTargetParams{URL: "about:blank"})
	return string(created.TargetID), err
}

func (c *connection) closeTab(ctx context.Context, id string) (Result, error) {
	// Chromium exits with its last window.
	if tabs, err := c.list(ctx); err == nil && len(tabs) == 1 {
		if _, err := c.newTab(ctx); err != nil {
			return Result{}, err
		}
	}
	if _, err := cdp.Call(ctx, c.browser, target.CloseTarget, target.CloseTargetParams{TargetID: target.ID(id)}); err != nil {
		return Result{}, err
	}
	c.mu.Lock()
	t := c.tabs[id]
	c.mu.Unlock()
	c.forget(t)
	return Result{Text: "Closed tab " + id, Details: Details{Tab: Tab{TargetID: id}}}, nil
}

func (c *connection) list(ctx context.Context) ([]Tab, error) {
	found, err := cdp.Call(ctx, c.browser, target.GetTargets, target.GetTargetsParams{})
	tabs := []Tab{}
	for _, info := range found.TargetInfos {
		if info.Type == "page" && info.Subtype == "" && len(tabs) < maxTabs {
			tabs = append(tabs, tabOf(info))
		}
	}
	return tabs, err
}

func tabOf(info *target.Info) Tab {
	return Tab{clip(string(info.TargetID), maxLabelBytes), clip(info.URL, maxLabelBytes), clip(info.Title, maxLabelBytes)}
}

func (c *connection) describeTabs(ctx context.Context, session string) (Result, error) {
	tabs, err := c.list(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := []string{fmt.Sprintf("Tabs: %d", len(tabs))}
	for _, tab := range tabs {
		line := tab.String()
		if tab.TargetID == c.current[session] {
			line += " (current)"
		}
		lines = append(lines, line)
	}
	return Result{Text: strings.Join(lines, "\n"), Details: Details{Tabs: tabs}}, err
}

// take returns a tab, attached, for the caller alone until it calls release.
func (c *connection) take(ctx context.Context, id string) (_ *tab, err error) {
	c.mu.Lock()
	t := c.tabs[id]
	if t == nil {
		t = newTab(c.life, id)
		c.tabs[id] = t
	}
	c.mu.Unlock()
	select {
	case t.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t.target != nil {
		return t, nil
	}
	defer func() {
		if t.target == nil { // also after a panic
			c.forget(t)
			t.release()
		}
	}()
	if err := t.attach(ctx); err != nil {
		return nil, fmt.Errorf("attaching to the tab: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[t.target.SessionID] = t
	return t, nil
}

// forget lets go of a tab, which may be nil.
func (c *connection) forget(t *tab) {
	if t == nil {
		return
	}
	go t.detach() // it waits for the browser
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tabs[t.id] == t {
		delete(c.tabs, t.id)
	}
	for session, attached := range c.sessions {
		if attached == t {
			delete(c.sessions, session)
		}
	}
}
