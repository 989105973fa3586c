// Package console tests the broker's console in a headless Chromium. It has only tests.
package console
