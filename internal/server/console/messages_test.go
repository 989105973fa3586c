package console

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

// interop/console tests these pages in a browser. The tests here are of what a browser hides, or never sends.

func TestAnExportThatMeetsDamageDoesNotLookComplete(t *testing.T) {
	s := start(t, setup{})
	_, err := s.Store.PutBatch(t.Context(), slices.Repeat([]silo.Message{{Queue: st.Orders, Body: []byte("intact")}}, stepLimit+1))
	st.Must(t, err)
	damaged := st.MustPut(t, s.Store, silo.Message{Queue: st.Orders, Keys: []string{"k"}, Body: []byte("to be damaged")})
	st.MustPut(t, s.Store, silo.Message{Queue: st.Orders, Body: []byte("intact")}) // Close reads the last record
	segment, err := os.OpenFile(filepath.Join(s.Setup.Dir, "commitlog", st.FirstFile), os.O_WRONLY, 0)
	st.Must(t, err)
	defer segment.Close()
	stored, err := s.Store.Query(t.Context(), st.Orders.Topic, "k", nil) // so that the index does not meet the damage
	st.Must(t, err)
	_, err = segment.WriteAt([]byte("?"), int64(damaged.LogOffset)+int64(bytes.Index(stored[0].Bytes(), stored[0].Body)))
	st.Must(t, err)

	s.get("/messages?topic=orders").want(http.StatusOK, "Left out:", "intact")
	refused := s.get("/messages/export?topic=orders").want(http.StatusServiceUnavailable, "The export would be incomplete")
	st.WantEqual(t, "the disposition of an error", refused.Header.Get("Content-Disposition"), "")

	response, err := s.client.Get(s.origin + "/messages/export?topic=orders&order=oldest")
	st.Must(t, err)
	file, err := io.ReadAll(response.Body)
	st.WantError(t, err, io.ErrUnexpectedEOF)
	st.Must(t, response.Body.Close())
	lines := strings.Split(strings.TrimSpace(string(file)), "\n")
	if end := lines[len(lines)-1]; len(lines) < 2 || !strings.HasPrefix(end, "THE EXPORT HAS FAILED HERE") {
		t.Fatalf("the file has %d lines, and ends in %s", len(lines), end)
	}
}

func TestABodyIsDownloadedAsAFileThatNoBrowserRenders(t *testing.T) {
	s := start(t, setup{})
	st.MustPut(t, s.Store, silo.Message{Queue: st.Orders, Body: []byte("<html>")})
	header := s.get("/messages/0/body").want(http.StatusOK, "<html>").Header
	st.WantEqual(t, "the headers", []string{header.Get("Content-Type"), header.Get("Content-Disposition"), header.Get("X-Content-Type-Options")},
		[]string{"application/octet-stream", "attachment; filename=message-0.bin", "nosniff"})
}

func TestTheFormThatSendsNamesEachMistake(t *testing.T) {
	s := start(t, setup{})
	for fields, want := range map[string]string{
		"topic=+":                      "Give the topic",
		"body=":                        "The body is empty",
		"queue=-1":                     "whole number",
		"encoding=hex&body=abc":        "The body is not hex",
		"encoding=base64&body=*":       "The body is not base64",
		"encoding=morse":               "text, hex and base64",
		"properties=a%3D1%0D%0Aa%3D2":  "given twice",
		"delay=10":                     "such as 30s",
		"delay=-1s":                    "such as 30s",
		"delay=1s&level=1":             "only one of",
		"level=19":                     "levels 1 to 18",
		"deliverAt=2001-01-01+00%3A00": "has passed",
	} {
		s.post("/messages/send", fields+"&topic=orders&body=m").want(http.StatusBadRequest, want) // a field's first value counts
	}
	s.post("/messages/send", "topic=orders&body=m&keys="+strings.Repeat("k+", 1<<16)).want(http.StatusBadRequest, "shorten them")
	st.WantEqual(t, "the end of the log", s.Store.Stats().Appended, 0)

	s.post("/messages/send", url.Values{"topic": {"orders"}, "queue": {"0"}, "encoding": {"base64"}, "body": {"AP8Q\r\nAA==\r\n"}}.Encode()).wantRedirect("/messages/0")
	st.WantEqual(t, "the body", st.ReadQueue(t, s.Store, st.Orders)[0].Body, []byte{0, 0xff, 0x10, 0})
}

func TestAnActionNeedsPicksAndAConfirmation(t *testing.T) {
	s := start(t, setup{})
	s.post("/messages/send", "topic=orders&body=m&delay=1h").wantRedirect("/messages/0")
	s.post("/timers/recall", "confirmed=yes").want(http.StatusBadRequest, "No timer is selected")
	s.post("/timers/recall", "confirmed=yes&picked=0+first").want(http.StatusBadRequest, "no log offset")
	s.post("/timers/recall", "picked=0&picked=0").want(http.StatusOK, "Recall 1 timer?")
	st.WantEqual(t, "the timers", s.Store.Stats().Timers, 1)
	s.post("/timers/recall", "confirmed=yes&picked=7+0").want(http.StatusOK, "1 done, 1 failed")
}
