package jobs

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The bits of xterm's modifier parameter.
const (
	shift = 1 << iota
	meta
	control
)

// EncodeKey returns what an xterm sends for a key named as in tmux, such as "Enter", "C-c", "^D" or
// "M-Left". As in tmux, any other word stands for itself; one with a modifier is an error.
func EncodeKey(key string, applicationKeys bool) (string, error) {
	name, modifiers := strings.TrimSpace(key), 0
	if name == "" {
		return key, nil
	}
	if len(name) == 2 && name[0] == '^' {
		name, modifiers = name[1:], control
	}
	prefixes := map[string]int{"S-": shift, "M-": meta, "C-": control}
	for len(name) > 2 && prefixes[strings.ToUpper(name[:2])] != 0 {
		name, modifiers = name[2:], modifiers|prefixes[strings.ToUpper(name[:2])]
	}
	lower := strings.ToLower(name)
	if number, final := functionKey(lower); number > 0 {
		switch {
		case modifiers != 0:
			return fmt.Sprintf("\x1b[%d;%d%c", number, modifiers+1, final), nil
		case final == '~':
			return fmt.Sprintf("\x1b[%d~", number), nil
		case applicationKeys || final >= 'P':
			return "\x1bO" + string(final), nil
		}
		return "\x1b[" + string(final), nil
	}
	text := plainKey(lower)
	switch {
	case text == "\t" && modifiers&shift != 0:
		text = plainKey("btab")
	case text != "":
	case modifiers != 0 && utf8.RuneCountInString(name) > 1:
		return "", fmt.Errorf("unknown key %.40q", key)
	case modifiers&shift != 0:
		text = strings.ToUpper(name)
	default:
		text = name
	}
	if upper := strings.ToUpper(text); modifiers&control != 0 && len(upper) == 1 {
		if upper == "?" {
			text = "\x7f"
		} else if upper == " " || upper >= "@" && upper <= "_" {
			text = string(rune(upper[0] & 0x1f))
		}
	}
	if modifiers&meta != 0 {
		text = "\x1b" + text
	}
	return text, nil
}

// functionKey describes a key whose sequence can carry modifiers. For any other, number is 0.
func functionKey(name string) (number int, final rune) {
	if final, ok := map[string]rune{
		"up": 'A', "down": 'B', "right": 'C', "left": 'D', "end": 'F', "home": 'H',
		"f1": 'P', "f2": 'Q', "f3": 'R', "f4": 'S',
	}[name]; ok {
		return 1, final
	}
	return map[string]int{
		"insert": 2, "ic": 2, "delete": 3, "del": 3, "dc": 3,
		"pgup": 5, "pageup": 5, "ppage": 5, "pgdn": 6, "pagedown": 6, "npage": 6,
		"f5": 15, "f6": 17, "f7": 18, "f8": 19, "f9": 20, "f10": 21, "f11": 23, "f12": 24,
	}[name], '~'
}

func plainKey(name string) string {
	if key, ok := strings.CutPrefix(name, "kp"); ok && len(key) == 1 && key >= "*" && key <= "9" {
		return "\x1bO" + string(rune(key[0]+0x40))
	}
	return map[string]string{
		"enter": "\r", "return": "\r", "tab": "\t", "btab": "\x1b[Z", "esc": "\x1b", "escape": "\x1b",
		"space": " ", "bspace": "\x7f", "backspace": "\x7f", "kpenter": "\x1bOM",
	}[name]
}
