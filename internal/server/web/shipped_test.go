package web

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// served has the sorted labels of each metric.
type served map[string][]string

// scrapePair returns what a master with traffic, its replica, a broker in controller mode and a backup serve between them.
func scrapePair(t *testing.T) served {
	master := coretest.Start(t, coretest.Setup{Conf: []string{"brokerRole=ASYNC_MASTER"}})
	addr := master.Status().Store.Replication.Listen.String()
	replica := coretest.Start(t, coretest.Setup{Conf: []string{"brokerRole=SLAVE", "haMasterAddress=" + addr}})
	st.Must(t, replica.Store.SetReplication(t.Context(), silo.Replication{Role: silo.RoleReplica, Master: addr}))
	st.MustPut(t, master.Store, st.KeyedOrder)
	pop := core.Pop{GroupTopic: core.GroupTopic{Group: "g", Topic: st.Orders.Topic}, QueueID: -1, Invisible: time.Hour, FromStart: true}
	st.Must(t, st.ErrorOf(master.Pop(t.Context(), master.Caller(""), pop)))
	st.Eventually(t, "the replica", func() bool { return len(master.Status().Store.Replication.Replicas) == 1 })

	all := served{}
	for _, addr := range []string{serve(t, master, false), serve(t, replica, false), serveBackup(t, NewBackupMonitor(time.Second))} {
		for _, sample := range regexp.MustCompile(`(?m)^(\w+)(.*)`).FindAllStringSubmatch(wantPage(t, addr, "/metrics", 200), -1) {
			all[sample[1]] = captures(`(\w+)="`, sample[2])
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(failoverCollector{})
	families, err := registry.Gather()
	st.Must(t, err)
	for _, family := range families {
		all[family.GetName()] = nil
	}
	return all
}

// failoverCollector sends what controller mode adds, which has no labels.
type failoverCollector struct{ collector }

func (failoverCollector) Collect(out chan<- prometheus.Metric) {
	metrics(out).failover(new(core.Failover))
}

// captures returns the first group of each match.
func captures(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

// check takes a PromQL expression, and a text in which {{label}} or $labels.label names labels of its result.
func (s served) check(t *testing.T, expr, text string) {
	t.Helper()
	fromPrometheus := []string{"job", "instance"}
	known := slices.Clone(fromPrometheus)
	selectors := regexp.MustCompile(`\b((?:silo|go|process)_\w+)(\{[^}]*\})?`).FindAllStringSubmatch(expr, -1)
	if len(selectors) == 0 {
		t.Errorf("%q names no metric", expr)
	}
	want := func(used, known []string) {
		t.Helper()
		for _, label := range used {
			if !slices.Contains(known, label) {
				t.Errorf("%q with %q: there is no label %s", expr, text, label)
			}
		}
	}
	for _, selector := range selectors {
		labels, found := s[selector[1]]
		if !found {
			t.Errorf("%q: the broker serves no %s", expr, selector[1])
		}
		want(captures(`(\w+)[=!]~?"`, selector[2]), slices.Concat(labels, fromPrometheus))
		known = append(known, labels...)
	}
	grouping := captures(`\b(?:by|on|without|ignoring) \(([^)]*)\)`, expr)
	want(captures(`(\w+)`, strings.Join(slices.Concat(grouping, captures(`^label_values\(.*, (\w+)\)$`, expr)), " ")), known)
	want(captures(`(?:\{\{|\$labels\.)(\w+)`, text), known)
}

func shipped(t *testing.T, path string) []byte {
	text, err := os.ReadFile(filepath.Join("../../..", path))
	st.Must(t, err)
	return text
}

func TestWhatIsShippedNamesOnlyMetricsThatExist(t *testing.T) {
	metrics := scrapePair(t)
	manual := string(shipped(t, "docs/metrics.md"))

	t.Run("the dashboard", func(t *testing.T) {
		var dashboard struct {
			Templating struct {
				List []struct{ Type, Query string }
			}
			Panels []struct {
				Type, Title string
				Targets     []struct{ Expr, LegendFormat string }
			}
		}
		st.Must(t, json.Unmarshal(shipped(t, "packaging/grafana.json"), &dashboard))
		for _, variable := range dashboard.Templating.List {
			if variable.Type == "query" {
				metrics.check(t, variable.Query, "")
			}
		}
		for _, panel := range dashboard.Panels {
			st.WantEqual(t, "whether "+panel.Title+" has queries", len(panel.Targets) > 0, panel.Type != "row")
			for _, target := range panel.Targets {
				metrics.check(t, target.Expr, target.LegendFormat)
			}
		}
	})

	t.Run("the alerts", func(t *testing.T) {
		var file struct {
			Groups []struct {
				Rules []struct {
					Alert, Expr string
					Annotations map[string]string
				}
			}
		}
		st.Must(t, yaml.Unmarshal(shipped(t, "packaging/alerts.yml"), &file))
		var names []string
		for _, rule := range file.Groups[0].Rules {
			names = append(names, rule.Alert)
			metrics.check(t, rule.Expr, rule.Annotations["summary"])
			_, link, _ := strings.Cut(rule.Annotations["runbook_url"], "/blob/main/")
			page, section, _ := strings.Cut(link, "#")
			headings := captures(`(?m)^#+-(.*)`, strings.ToLower(strings.ReplaceAll(string(shipped(t, page)), " ", "-")))
			if section != "" && !slices.Contains(headings, section) {
				t.Errorf("%s links to %s, which does not exist", rule.Alert, link)
			}
		}
		st.WantEqual(t, "the manual's alerts", captures("`(Silo\\w+)`", manual), names)
	})

	t.Run("the manual", func(t *testing.T) {
		listed := served{}
		for _, row := range regexp.MustCompile("(?m)^\\| `(silo_\\w+)` \\|([^|]*)").FindAllStringSubmatch(manual, -1) {
			listed[row[1]] = captures(`(\w+)`, row[2])
		}
		own := served{}
		for name, labels := range metrics {
			if strings.HasPrefix(name, "silo_") && !strings.HasSuffix(name, "_sum") && !strings.HasSuffix(name, "_count") {
				own[strings.TrimSuffix(name, "_bucket")] = labels
			}
		}
		st.WantEqual(t, "the tables", listed, own)
	})
}
