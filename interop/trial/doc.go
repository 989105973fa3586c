// Package trial runs packaging/trial-group.sh as its user would. It has only tests.
package trial
