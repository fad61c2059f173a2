package drive

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/css"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"

	"clawbridge/internal/fault"
)

// loadPatience is how long a call waits for a page to finish loading. One that has not is usable.
const loadPatience = 10 * time.Second

// A tab is a page that we are attached to. One call at a time works it.
type tab struct {
	id     string
	life   context.Context
	detach context.CancelFunc
	turn   chan struct{} // a lock that can be waited for with a context; it guards the next two
	target *chromedp.Target
	refs   refs

	mu      sync.Mutex
	loaded  chan struct{} // closed when the page has loaded; nil unless it is loading
	dialog  *dialog       // the one that is open
	dialogs chan struct{} // holds a value when there is a new one
}

type dialog struct{ Type, Message string }

func newTab(browser context.Context, id string) *tab {
	t := &tab{id: id, turn: make(chan struct{}, 1), dialogs: make(chan struct{}, 1)}
	life, detach := chromedp.NewContext(browser, chromedp.WithTargetID(target.ID(id)), chromedp.WithDetachOnCancel(), chromedp.WithRuntimeDisabled())
	t.life, t.detach = life, sync.OnceFunc(detach)
	return t
}

func (t *tab) release() { <-t.turn }

func (t *tab) attach(ctx context.Context) error {
	defer context.AfterFunc(ctx, t.detach)() // chromedp ties the tab to the context of its first action
	return chromedp.Do(t.life, chromedp.Func(func(ctx context.Context, attached *chromedp.Target) error {
		// chromedp turned these on, and nothing here wants their flood of events.
		for _, method := range []string{network.Disable.Method, css.Disable.Method, dom.Disable.Method, log.Disable.Method} {
			if err := attached.Call(ctx, method, nil, nil); err != nil {
				return err
			}
		}
		t.target = attached
		return nil
	}))
}

// observe takes an event of the page. It must not block.
func (t *tab) observe(method string, params []byte) {
	var event struct {
		dialog
		FrameID, Disposition string
	}
	if !strings.HasPrefix(method, "Page.") || json.Unmarshal(params, &event) != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch main := event.FrameID == t.id; {
	case method == page.JavascriptDialogOpening.Method:
		t.dialog = &dialog{clip(event.Type, 20), clip(event.Message, maxLabelBytes)}
		select {
		case t.dialogs <- struct{}{}:
		default:
		}
	case method == page.JavascriptDialogClosed.Method:
		t.dialog = nil
	case !main:
	case method == page.FrameStartedLoading.Method, method == page.FrameRequestedNavigation.Method && event.Disposition == "currentTab":
		if t.loaded == nil {
			t.loaded = make(chan struct{})
		}
	case method == page.FrameStoppedLoading.Method && t.loaded != nil:
		close(t.loaded)
		t.loaded = nil
	}
}

// settle waits for a load that has begun, and returns a note if it is still going on.
func (t *tab) settle(ctx context.Context) (note string) {
	t.mu.Lock()
	loaded := t.loaded
	t.mu.Unlock()
	if loaded == nil {
		return ""
	}
	deadline, _ := ctx.Deadline()
	select {
	case <-loaded:
		return ""
	case <-t.life.Done():
		return ""
	case <-ctx.Done():
	case <-time.After(min(loadPatience, time.Until(deadline)/2)):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.loaded == loaded {
		t.loaded = nil // or a load that never ends would hold up every call
	}
	return "[The page is still loading.]"
}

// do carries out r, and meanwhile answers the dialogs that would block it. Between calls they are
// left to whoever is looking at the browser.
func (t *tab) do(ctx context.Context, r Request) (result Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(t.life, func() { cancel(fault.Unavailable.Errorf("the tab or its browser was closed")) })()
	notes := make(chan string, 1)
	go func() { notes <- t.answerDialogs(ctx, r.Confirm) }()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		cancel(nil)
		note := <-notes
		if result.Note = strings.TrimSpace(note + "\n" + result.Note); note != "" {
			err = fault.WithFix(err, "%s", note)
		}
	}()
	switch r.Action {
	case "open", "navigate":
		return t.navigate(ctx, r.URL)
	case "snapshot":
		return t.snapshot(ctx, r)
	case "evaluate":
		return t.evaluate(ctx, r)
	}
	// A tab in the background draws nothing, and takes input late.
	if _, err := cdp.Call(ctx, t.target, page.BringToFront, cdp.Empty{}); err != nil || r.Action == "focus" {
		return Result{}, err
	}
	if r.Action == "screenshot" {
		return t.screenshot(ctx, r.FullPage)
	}
	return t.act(ctx, r)
}

// answerDialogs says what the last dialog before ctx ended was.
func (t *tab) answerDialogs(ctx context.Context, confirm bool) (note string) {
	for {
		select {
		case <-ctx.Done():
			return note
		case <-t.dialogs:
		}
		t.mu.Lock()
		open := t.dialog
		t.mu.Unlock()
		if open == nil {
			continue
		}
		accept := confirm || open.Type == "alert"
		note = fmt.Sprintf("[Accepted the page's %s dialog: %q]", open.Type, open.Message)
		if !accept {
			note = fmt.Sprintf("[Dismissed the page's %s dialog: %q. To accept it, repeat the call with confirm.]", open.Type, open.Message)
		}
		_, _ = cdp.Call(ctx, t.target, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: accept}) // a person may have been faster
	}
}
