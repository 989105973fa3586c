package dashboard

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

func TestDashboard(t *testing.T) {
	server, err := siloserve.Start(t.Context(), siloserve.Config{Dir: t.TempDir(), Log: siloserve.LogOnFailure(t, "silo serve"), Settings: map[string]string{
		"mappedFileSizeCommitLog": "16777216", "maxHashSlotNum": "1000", "maxIndexNum": "4000", "traceTopicEnable": "true",
		"authenticationEnabled": "true", "authorizationEnabled": "true", "initAuthenticationUser": `{"username":"operator","password":"first-secret"}`,
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Kill()
	makeCalls(t, server.NamesrvAddr, "operator", "first-secret")
}

// makeCalls reports each row of the table in Dashboard.java as a subtest.
func makeCalls(t *testing.T, namesrvAddr, user, password string) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd, err := rocketmq.Command(ctx, rocketmq.ServerV5, t.TempDir(), nil, "silo.client.Dashboard", namesrvAddr, user, password)
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = siloserve.LogOnFailure(t, "the JVM")
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("the JVM has failed: %v", err)
	}
	var rows []struct{ Call, Failure string }
	if err := json.Unmarshal(output, &rows); err != nil || len(rows) == 0 {
		t.Fatalf("the JVM printed %q: %v", output, err)
	}
	for _, row := range rows {
		t.Run(row.Call, func(t *testing.T) {
			if row.Failure != "" {
				t.Error(row.Failure)
			}
		})
	}
}
