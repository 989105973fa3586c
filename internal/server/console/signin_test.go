package console

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func basic(name, password string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(name+":"+password))}
}

func TestSignInAndOut(t *testing.T) {
	t.Parallel()
	s := start(t, setup{accounts: coretest.Accounts + "globalWhiteRemoteAddresses: [127.0.0.1]\n"})
	s.get("/topics?q=a").wantRedirect("/sign-in?next=%2Ftopics%3Fq%3Da")
	s.signIn("root", "wrong").want(http.StatusUnauthorized, "wrong", `value="root"`)
	s.signIn("", "").want(http.StatusUnauthorized)

	cookie := s.post("/sign-in", "name=root&password=first&next=/groups").wantRedirect("/groups").Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Secure {
		t.Errorf("the cookie is %s", cookie)
	}
	s.get("/").want(http.StatusOK, "The broker is healthy", "Sign out")
	s.post("/sign-out", "").wantRedirect("/sign-in")
	s.get("/", "Cookie", cookie.Name+"="+cookie.Value).wantRedirect("/sign-in")
}

func TestASignInLeadsToNoOtherSite(t *testing.T) {
	t.Parallel()
	s := start(t, setup{accounts: coretest.Accounts})
	for _, next := range []string{"", "https://other.test/", "//other.test", `/\other.test`, "/\t/other.test", "javascript:alert(1)", "other.test"} {
		s.post("/sign-in", "name=root&password=first&next="+url.QueryEscape(next)).wantRedirect("/")
		s.get("/sign-in?next=" + url.QueryEscape(next)).wantRedirect("/")
	}
}

func TestASessionHasTodaysRights(t *testing.T) {
	t.Parallel()
	s := start(t, setup{accounts: coretest.Accounts})
	change := func(accounts string) {
		st.WriteFile(t, s.ACLFile, accounts)
		st.Must(t, s.Config().Access.Reload())
	}
	s.signIn("root", "first").wantRedirect("/")
	s.get("/topics/orders/delete").want(http.StatusOK)
	change(strings.Replace(coretest.Accounts, "admin: true", "defaultTopicPerm: SUB", 1))
	s.post("/topics/orders/delete", "confirmed=yes").want(http.StatusForbidden)
	s.get("/topics/orders").want(http.StatusOK)
	change(strings.Replace(coretest.Accounts, "first", "another", 1))
	s.get("/").wantRedirect("/sign-in")
	change(coretest.Accounts)
	s.get("/").wantRedirect("/sign-in")
}

func TestBeyondLoopbackASignInNeedsTLS(t *testing.T) {
	t.Parallel()
	s := start(t, setup{accounts: coretest.Accounts, remote: true})
	s.get("/sign-in").want(http.StatusForbidden, "needs TLS")
	s.signIn("root", "first").want(http.StatusForbidden, "needs TLS")
	s.get("/api/overview", append(basic("root", "first"), "X-Forwarded-For", "127.0.0.1", "X-Forwarded-Proto", "https")...).want(http.StatusForbidden, "needs TLS")
	s.useTLS()
	if cookie := s.signIn("root", "first").wantRedirect("/").Cookies()[0]; !cookie.Secure {
		t.Errorf("the cookie is %s", cookie)
	}
	s.get("/").want(http.StatusOK)
}

func TestTwoConsolesOnOneHostKeepTheirSessions(t *testing.T) {
	t.Parallel()
	first, second := start(t, setup{accounts: coretest.Accounts}), start(t, setup{accounts: coretest.Accounts})
	second.client.Jar = first.client.Jar
	first.signIn("root", "first").wantRedirect("/")
	second.signIn("user", "second").wantRedirect("/")
	second.post("/sign-out", "").wantRedirect("/sign-in")
	first.get("/").want(http.StatusOK)
}

func TestSessionsAreBoundedAndExpire(t *testing.T) {
	t.Parallel()
	accounts := "accounts:\n"
	for i := range maxSessions {
		accounts += fmt.Sprintf("  - {accessKey: user%d, secretKey: secret}\n", i)
	}
	list := coretest.Start(t, coretest.Setup{Accounts: accounts}).Config().Access.List()
	account := func(i int) *acl.Account { return list.Account(fmt.Sprint("user", i)) }
	synctest.Test(t, func(t *testing.T) {
		var s sessions
		oldest, crowded := s.start(account(0)), s.start(account(1))
		for range maxSessionsPerAccount {
			s.start(account(1))
		}
		st.WantEqual(t, "whether an account's oldest session lasts", s.find(crowded) != nil, false)
		st.WantEqual(t, "whether another account's lasts", s.find(oldest) != nil, true)
		var newest string
		for i := range maxSessions {
			newest = s.start(account(i))
		}
		st.WantEqual(t, "the sessions", len(s.all), maxSessions)
		time.Sleep(sessionTime - time.Second)
		st.WantEqual(t, "whether a session lasts its time", s.find(newest) != nil, true)
		time.Sleep(time.Second)
		st.WantEqual(t, "whether it lasts longer", s.find(newest) != nil, false)
	})
}

func TestFailedSignInsAreSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow throttle
		guesser, errWrong := netip.MustParseAddr("192.0.2.1"), errors.New("wrong")
		timeOf := func(from netip.Addr, result error) time.Duration {
			began := time.Now()
			if err := slow.try(t.Context(), from, func() error { return result }); !errors.Is(err, result) {
				t.Fatalf("the attempt returns %v, want %v", err, result)
			}
			return time.Since(began)
		}
		for range freeFailures {
			st.WantEqual(t, "the wait of a first attempt", timeOf(guesser, errWrong), 0)
		}
		for range 20 {
			timeOf(guesser, errWrong)
		}
		st.WantEqual(t, "the wait at another address", timeOf(netip.MustParseAddr("192.0.2.2"), nil), 0)
		st.WantEqual(t, "the wait of the right password", timeOf(guesser, nil), maxPause)

		var checked atomic.Int64
		var guesses sync.WaitGroup
		for range 100 {
			guesses.Go(func() { _ = slow.try(t.Context(), guesser, func() error { checked.Add(1); return errWrong }) })
		}
		guesses.Wait()
		st.WantEqual(t, "the parallel guesses that are checked", checked.Load(), int64(1+queueTime/maxPause))

		time.Sleep(2 * forgetTime)
		st.WantEqual(t, "the waits after a quiet time", timeOf(guesser, errWrong)+timeOf(guesser, nil), 0)
	})
}
