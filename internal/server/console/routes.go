package console

import (
	"net/http"

	"github.com/silo/silo/internal/fault"
)

// A handler answers a request, or returns the error to be shown instead.
type handler func(*request) error

// pages is what needs an account, by [http.ServeMux]'s patterns. A GET changes nothing.
var pages = map[string]handler{
	"GET /{$}": showOverview,

	"GET /topics":                   listTopics,
	"GET /topics/+new":              newTopic, // no name has a plus sign
	"POST /topics/+new":             createTopic,
	"GET /topics/{topic}":           showTopic,
	"GET /topics/{topic}/settings":  showTopicSettings,
	"POST /topics/{topic}/settings": editTopic,
	"GET /topics/{topic}/delete":    deleteTopic,
	"POST /topics/{topic}/delete":   deleteTopic,

	"GET /groups":                        listGroups,
	"GET /groups/+new":                   newGroup,
	"POST /groups/+new":                  createGroup,
	"GET /groups/{group}":                showGroup,
	"GET /groups/{group}/settings":       showGroupSettings,
	"POST /groups/{group}/settings":      editGroup,
	"GET /groups/{group}/delete":         deleteGroup,
	"POST /groups/{group}/delete":        deleteGroup,
	"GET /groups/{group}/topics/{topic}": showOffsets,
	"GET /groups/{group}/reset":          resetOffsets,
	"POST /groups/{group}/reset":         resetOffsets,

	"GET /messages":               showMessages,
	"GET /messages/export":        exportMessages,
	"GET /messages/send":          showSend,
	"POST /messages/send":         sendMessage,
	"GET /messages/{offset}":      showMessage,
	"GET /messages/{offset}/body": downloadBody,
	"GET /timers":                 showTimers,
	"GET /timers/export":          exportTimers,
	"POST /timers/recall":         recallTimers,
	"GET /transactions":           showTransactions,
	"GET /dead-letters":           showDeadLetters,
	"GET /dead-letters/export":    exportDeadLetters,
	"POST /dead-letters/resend":   resendDeadLetters,

	"/api/{name}": callOperation,
	"/":           notFound,
}

// sections is the navigation. A page belongs to the section with which its path starts.
var sections = []struct{ Path, Name string }{
	{"/", "Overview"},
	{"/topics", "Topics"},
	{"/groups", "Groups"},
	{"/messages", "Messages"},
	{"/timers", "Timers"},
	{"/transactions", "Transactions"},
	{"/dead-letters", "Dead letters"},
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, page := range pages {
		mux.Handle(pattern, s.guarded(signedIn(page)))
	}
	mux.Handle("GET /static/{name}", s.guarded(serveStatic))
	mux.Handle("GET /sign-in", s.guarded(showSignIn))
	mux.Handle("POST /sign-in", s.guarded(signIn))
	mux.Handle("POST /sign-out", s.guarded(signOut))
	return mux
}

func notFound(r *request) error {
	return fault.New(fault.ErrNotFound, "the console has no page %.200s", r.URL.Path)
}
