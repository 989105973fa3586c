package console

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
)

const sessionCookie = "session"

// authenticate sets r.from.
func (r *request) authenticate() error {
	account, err := r.account()
	if err == nil {
		r.from = core.Caller{Account: account, Session: visitor(r.peer), Memory: &r.memory}
	}
	return err
}

// account returns the account of the request's password or session, with the rights that it has now.
func (r *request) account() (*acl.Account, error) {
	if !r.core.HasAccessControl() {
		return nil, nil
	}
	if name, password, given := r.BasicAuth(); given && r.isAPI() {
		return r.checkPassword(name, password)
	}
	token := r.cookie(sessionCookie)
	earlier := r.server.sessions.find(token)
	if earlier == nil {
		return nil, fault.New(errSignIn, "the broker has access control; sign in, or give an account's name and password by HTTP Basic authentication")
	}
	account, err := r.core.SignedIn(r.peer.Addr(), earlier)
	if err != nil {
		r.server.sessions.end(token)
		return nil, fault.New(errSignIn, "%v", err)
	}
	return account, nil
}

func (r *request) checkPassword(name, password string) (account *acl.Account, err error) {
	err = r.server.throttle.try(r.ctx, r.peer.Addr(), func() error {
		account, err = r.core.SignIn(r.peer.Addr(), name, password)
		return err
	})
	if errors.Is(err, core.ErrDenied) {
		r.server.logger.Warn("a sign-in to the console has failed", "peer", r.peer) // the name may be a misplaced password
		return nil, fault.New(errSignIn, "%v", err)
	}
	return account, err
}

type signInForm struct{ Name, Next, Problem string }

func showSignIn(r *request) error {
	if err := r.checkConnection(); err != nil {
		return err
	}
	next := localPath(r.URL.Query().Get("next"))
	if r.authenticate() == nil {
		return r.redirect(next, "")
	}
	return r.show("sign-in.html", "Sign in", signInForm{Next: next})
}

func signIn(r *request) error {
	if err := r.checkConnection(); err != nil {
		return err
	}
	if err := r.readBody(maxSignInBytes, r.parseForm); err != nil {
		return err
	}
	form := signInForm{Name: r.text("name"), Next: localPath(r.text("next"))}
	if !r.core.HasAccessControl() {
		return r.redirect(form.Next, "")
	}
	account, err := r.checkPassword(form.Name, r.PostForm.Get("password"))
	if err != nil {
		form.Problem = sentence(err)
		return r.showFailed(err, "sign-in.html", "Sign in", form)
	}
	r.server.sessions.end(r.cookie(sessionCookie))
	r.setCookie(sessionCookie, r.server.sessions.start(account), sessionTime)
	return r.redirect(form.Next, "")
}

func signOut(r *request) error {
	r.server.sessions.end(r.cookie(sessionCookie))
	r.setCookie(sessionCookie, "", -time.Second)
	return r.redirect("/sign-in", "You have signed out.")
}

// localPath returns target if it is a path of this console, and otherwise the overview's.
// Browsers read a backslash as a slash, and skip the control characters that Parse refuses.
func localPath(target string) string {
	if _, err := url.Parse(target); err != nil || !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.Contains(target, `\`) {
		return "/"
	}
	return target
}

// cookieName includes the port that the browser uses, because a host's ports share their cookies.
// A cookie that was set with TLS can't be replaced without it, so the two have different names.
func (r *request) cookieName(purpose string) string {
	_, port := splitHost(r.Host)
	if r.hasTLS() {
		return "__Host-silo-" + purpose + port
	}
	return "silo-" + purpose + port
}

func (r *request) cookie(purpose string) string {
	cookie, err := r.Cookie(r.cookieName(purpose))
	if err != nil {
		return ""
	}
	value, _ := url.QueryUnescape(cookie.Value) // it is "" if it is malformed
	return value
}

// setCookie deletes the cookie if life is negative.
func (r *request) setCookie(purpose, value string, life time.Duration) {
	proxyHasTLS := strings.HasPrefix(r.Header.Get("Origin"), "https://")
	http.SetCookie(r.w, &http.Cookie{
		Name: r.cookieName(purpose), Value: url.QueryEscape(value), Path: "/", MaxAge: int(life.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: r.hasTLS() || proxyHasTLS,
	})
}
