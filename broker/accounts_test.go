package broker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestRocketMQsUsersRefuseTheStartEvenInAStoreOfSilos(t *testing.T) {
	config := configured(t)
	st.Must(t, start(t, config).Close())
	database := filepath.Join(config.Dir, "config", "users")
	st.Must(t, os.MkdirAll(database, 0o777))
	st.WriteFile(t, filepath.Join(database, "CURRENT"), "x")
	config.ConfigFile = configured(t, coretest.Users).ConfigFile
	st.WantError(t, st.ErrorOf(Start(t.Context(), config)), silo.ErrUnsupported, "silo admin user import "+config.Dir+" --broker")
}

func TestUsersThatAreNotInEffectGetAWarning(t *testing.T) {
	var log logs
	config := configured(t, coretest.Users)
	config.Logger = log.logger()
	st.Must(t, start(t, config).Close())
	st.WantEqual(t, "a warning, or the password", log.has("not in effect") || log.has("first\""), false)
	config.ConfigFile = configured(t).ConfigFile
	start(t, config)
	log.want(t, "not in effect")
}
