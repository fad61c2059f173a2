package integration

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/cdproto/accessibility"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/remote"

	"clawbridge/integration/chromium"
	"clawbridge/integration/harness"
)

// No socket leads straight to a container's Chromium, so there the peer goes through the address
// that `browser start` prints. On the host it has nothing in between.
func BenchmarkBrowser(b *testing.B) {
	b.Run("sandbox", func(b *testing.B) {
		e := harness.New(b, harness.Docker, withBrowser, allowBrowser)
		harness.Compare(b, "start", 3, harness.Contender{
			Name: "clawbridge", Before: func() { e.Must("browser", "stop") }, Work: func() { startBrowser(e) },
		})
		started := startBrowser(e)
		started.openSite(e)
		compareBrowserCalls(b, e, started.CDPURL, browserSite)
	})
	b.Run("host", func(b *testing.B) {
		e, address := harness.New(b, harness.Host), chromium.Start(b)
		e.SetOwn("hostBrowser", address)
		e.Write("index.html", browserPage)
		site := httptest.NewServer(http.FileServer(http.Dir(e.Workspace)))
		defer site.Close()
		compareBrowserCalls(b, e, address, site.URL)
	})
}

func compareBrowserCalls(b *testing.B, e *harness.Env, address, site string) {
	tab := toolMust(e, "browser", toolArgs{"action": "navigate", "url": site}).Details["targetId"].(string)
	ctx, _ := remote.NewAllocator(b.Context(), address)
	ctx, _ = chromedp.NewContext(ctx, chromedp.WithTargetID(target.ID(tab)))
	e.Check(chromedp.Do(ctx))
	for _, c := range []struct {
		args   toolArgs
		direct func() error
	}{
		{toolArgs{"action": "evaluate", "fn": "document.title"}, func() error { _, err := chromedp.Run(ctx, chromedp.Title()); return err }},
		{toolArgs{"action": "snapshot"}, func() error {
			_, err := chromedp.Call(ctx, accessibility.GetFullAXTree, accessibility.GetFullAXTreeParams{})
			return err
		}},
		{toolArgs{"action": "click", "selector": "button"}, func() error { return chromedp.Do(ctx, chromedp.Click(chromedp.CSS("button"))) }},
		{toolArgs{"action": "screenshot"}, func() error { _, err := chromedp.Run(ctx, chromedp.CaptureScreenshot()); return err }},
		{toolArgs{"action": "navigate", "url": site}, func() error { return chromedp.Do(ctx, chromedp.Navigate(site)) }},
	} {
		harness.Compare(b, c.args["action"].(string), 21,
			harness.Contender{Name: "run browser", Work: func() { e.Must("run", "browser", toolJSON(e, c.args)) }},
			harness.Contender{Name: "chromedp, connected", Work: func() { e.Check(c.direct()) }})
	}
}
