package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	ramet "ramet/sdk/go"
)

func TestTheSecretFlagTakesBothForms(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TOKEN", "variable")
	if err := os.WriteFile("value", []byte("file"), 0o600); err != nil {
		t.Fatal(err)
	}
	var options ramet.BuildOptions
	flags := []string{"A,B", "C", "id=a,src=value", "id=b,env=TOKEN", "id=TOKEN", "id=value", "type=env,id=c,source=TOKEN"}
	if err := addBuildSecrets(&options, flags, []string{"default=value,value"}); err != nil {
		t.Fatal(err)
	}
	file := []byte("file")
	variable := []byte("variable")
	want := ramet.BuildOptions{
		Network: ramet.Network{Secrets: []string{"A", "B", "C"}},
		Secrets: map[string][]byte{"a": file, "b": variable, "TOKEN": variable, "value": file, "c": variable},
		SSH:     map[string][]string{"default": {"file", "file"}},
	}
	if diff := cmp.Diff(want, options); diff != "" {
		t.Error(diff)
	}
}

func TestBadSecretFlagsSayWhatToWrite(t *testing.T) {
	for _, c := range []struct {
		secrets, ssh []string
		want         string
	}{
		{secrets: []string{"TOKEN=sesame"}, want: "write id=ID,src=FILE"},
		{secrets: []string{"src=value"}, want: "write id=ID,src=FILE"},
		{secrets: []string{"id=a,env=RAMET_TEST_UNSET"}, want: "the variable for a is not set"},
		{ssh: []string{"default"}, want: "an agent cannot be forwarded"},
	} {
		err := addBuildSecrets(&ramet.BuildOptions{}, c.secrets, c.ssh)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%v%v: got %v, want %q", c.secrets, c.ssh, err, c.want)
		}
	}
}
