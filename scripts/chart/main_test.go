package main

import (
	"os"
	"testing"
)

func TestTheChartShowsTheTable(t *testing.T) {
	t.Chdir("../..")
	page, _ := os.ReadFile(pagePath)
	rows, err := readTable(string(page))
	if err != nil {
		t.Fatal(err)
	}
	if chart, _ := os.ReadFile(chartPath); string(chart) != draw(rows) {
		t.Error("the chart is out of date: go run ./scripts/chart")
	}
}
