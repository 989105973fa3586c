package remoting

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func userRequest(code wire.Code, name, body string) wire.Command {
	return wiretest.Request(code, body, "username", name)
}

// grantRequest is for the user u.
func grantRequest(resource, action string) wire.Command {
	return wiretest.Request(wire.CreateACL, `{"policies":[{"entries":[{"resource":"`+resource+`","actions":["`+action+`"],"decision":"allow"}]}]}`, "subject", "User:u")
}

// serveUsers returns the clients of root, and of the user u with the password hush and no policy.
func serveUsers(t *testing.T) (s *served, root, u *wiretest.Client) {
	s = serve(t, coretest.Setup{Conf: []string{coretest.Users}})
	root = s.dial("root")
	root.Ask(userRequest(wire.CreateUser, "u", `{"password":"hush"}`)).WantSuccess()
	return s, root, s.dial("u")
}

func TestAChangeOfAUserCountsAtOnce(t *testing.T) {
	s, root, u := serveUsers(t)
	send, policies := wiretest.Send(orders, "m"), wiretest.Request(wire.GetACL, "", "subject", "User:u")
	s.dial("").Ask(send).Want(wire.NoPermission, "not signed")
	u.Ask(send).Want(wire.NoPermission, "User:u has no permission to access Topic:orders from 127.0.0.1")
	st.WantEqual(t, "the policies of a new user", len(root.Ask(policies).WantSuccess().Body), 0)

	root.Ask(grantRequest("topic:orders", "pub")).WantSuccess()
	root.Ask(policies).WantText(`{"subject":"User:u","policies":[{"policyType":"Custom","entries":[{"resource":"Topic:orders","actions":["Pub"],"decision":"Allow"}]}]}`)
	u.Ask(send).WantSuccess()
	root.Ask(userRequest(wire.UpdateUser, "u", `{"userStatus":"disable"}`)).WantSuccess()
	u.Ask(send).Want(wire.NoPermission, "disabled")
	root.Ask(userRequest(wire.UpdateUser, "u", `{"userStatus":"enable","password":""}`)).WantSuccess()
	u.Ask(send).WantSuccess()
	root.Ask(wiretest.Request(wire.DeleteACL, "", "subject", "User:u", "resource", "Topic:orders")).WantSuccess()
	u.Ask(send).Want(wire.NoPermission, "no entry")
	root.Ask(userRequest(wire.DeleteUser, "u", "")).WantSuccess()
	u.Ask(send).Want(wire.NoPermission, "unknown")
	root.Ask(policies).Want(wire.NoPermission, "does not exist")
}

func TestOnlyASuperUserManagesSuperUsersAndSeesPasswords(t *testing.T) {
	_, root, u := serveUsers(t)
	u.Ask(userRequest(wire.CreateUser, "v", `{"password":"p"}`)).Want(wire.NoPermission, "Cluster:DefaultCluster")
	root.Ask(grantRequest("Cluster:DefaultCluster", "All")).WantSuccess()
	u.Ask(userRequest(wire.CreateUser, "v", `{"password":"p","policies":[{"entries":[{"resource":"*","actions":["All"],"decision":"Allow"}]}]}`)).WantSuccess()
	st.WantEqual(t, "the policies that a user's body has set", len(root.Ask(wiretest.Request(wire.ListACLs, "", "subjectFilter", "v")).Body), 0)
	u.Ask(userRequest(wire.CreateUser, "w", `{"password":"p","userType":"super"}`)).Want(wire.SystemError, "only a super user")
	u.Ask(userRequest(wire.UpdateUser, "u", `{"userType":"Super"}`)).Want(wire.SystemError, "only a super user")
	u.Ask(userRequest(wire.UpdateUser, "root", `{"password":"mine"}`)).Want(wire.NoPermission, "only a super user")
	u.Ask(userRequest(wire.DeleteUser, "root", "")).Want(wire.NoPermission, "only a super user")

	u.Ask(wiretest.Request(wire.ListUsers, "")).WantText(`[{"username":"root","userType":"Super","userStatus":"enable"},{"username":"u","password":"hush",`)
	u.Ask(userRequest(wire.GetUser, "root", "")).WantText(`{"username":"root","userType":"Super","userStatus":"enable"}`)
	root.Ask(userRequest(wire.GetUser, "u", "")).WantText(`{"username":"u","password":"hush","userType":"Normal","userStatus":"enable"}`)
}

func TestAnUnreadableUserIsNotQuoted(t *testing.T) {
	s, root, _ := serveUsers(t)
	for _, body := range []string{`["hush"]`, `{"password" hush}`, `{"password":"hush`, ""} {
		if remark := root.Ask(userRequest(wire.CreateUser, "v", body)).Want(wire.InvalidParameter, "JSON").Remark; strings.Contains(remark, "hush") {
			t.Errorf("for %s: got %s", body, remark)
		}
	}
	st.WantEqual(t, "log lines with a password", len(s.Logs.Containing("hush")), 0)
}
