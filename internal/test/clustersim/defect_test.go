package clustersim

import (
	"flag"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var runDefects = flag.Bool("defects", false, "put RocketMQ's defects into copies of the sources, and require the quick run to fail; this compiles Silo again for each")

const store = "../../store/"

var defects = map[string][]patch{
	"a replica leaves the set when its connection closes": {
		{store + "replication/insync.go", "\tm.link = nil\n", "\tm.link = nil\n\ts.stopCounting(m)\n"},
		{store + "replication/insync.go", "&member{id: l.id,", "&member{id: l.id, counts: slices.Contains(s.agreed.Members, l.id),"},
	},
	"the epoch after an empty one is not recorded": {
		{store + "epoch/epoch.go", "With(next Epoch) List {", "With(next Epoch) List {\nif len(l) > 0 && next.Start <= l.Last().Start {\nreturn l\n}\n"},
		// RocketMQ has neither of Silo's further guards: the marker, and the comparison of the last record.
		{store + "engine/control.go", "\tbatch := writer.NewBatch()\n", "\tif true {\nreturn nil\n}\nbatch := writer.NewBatch()\n"},
		{store + "replication/agree.go", "\tcase last != nil && last.LogOffset()", "\tcase false && last.LogOffset()"},
	},
}

// harm matches the failures that show a lost message or diverged logs, and not merely a cluster that is stuck.
var harm = regexp.MustCompile(`seed \d+ .*(two messages have one offset|a message is lost|the logs have diverged).*`)

// Without -defects, this checks only that the patches still apply.
func TestRocketMQsDefectsAreCaught(t *testing.T) {
	for name, patches := range defects {
		t.Run(name, func(t *testing.T) {
			path := overlay(t, patches)
			if !*runDefects {
				return
			}
			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", path, "-vet=off", "-count=1", "-run", "TestFailovers$", ".").CombinedOutput()
			found := harm.FindAllString(string(output), -1)
			if err == nil || len(found) == 0 {
				t.Fatalf("the quick run shows no harm from the defect:\n%s", output)
			}
			t.Log(strings.Join(found, "\n"))
		})
	}
}
