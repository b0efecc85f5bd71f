package cli

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	ramet "ramet/sdk/go"
)

// maxSecretFileBytes is the server's limit for all of a build's secrets together.
const maxSecretFileBytes = 500 << 10

// addBuildSecrets reads what the flags --secret and --ssh name.
func addBuildSecrets(options *ramet.BuildOptions, secrets, sshKeys []string) error {
	options.Secrets = make(map[string][]byte)
	options.SSH = make(map[string][]string)
	for _, flag := range secrets {
		if err := addSecretFlag(options, flag); err != nil {
			return fmt.Errorf("--secret: %w", err)
		}
	}
	for _, flag := range sshKeys {
		if err := addSSHFlag(options, flag); err != nil {
			return fmt.Errorf("--ssh: %w", err)
		}
	}
	return nil
}

// addSecretFlag tells Docker's form by its equals sign, which the name of a project's secret cannot have.
func addSecretFlag(options *ramet.BuildOptions, flag string) error {
	if flag == "" {
		return nil
	}
	fields, err := csv.NewReader(strings.NewReader(flag)).Read()
	if err != nil {
		return err
	}
	if !strings.Contains(flag, "=") {
		options.Network.Secrets = append(options.Network.Secrets, fields...)
		return nil
	}
	source, err := parseSecretSource(fields)
	if err != nil {
		return err
	}
	options.Secrets[source.id], err = source.read()
	return err
}

// secretSource says where the value of a build's secret is.
type secretSource struct {
	id, kind, file, variable string
}

// parseSecretSource quotes nothing in its errors, since a user may have put the secret itself there by mistake.
func parseSecretSource(fields []string) (secretSource, error) {
	errForm := errors.New("write id=ID,src=FILE or id=ID,env=VARIABLE")
	var s secretSource
	for _, field := range fields {
		key, value, _ := strings.Cut(field, "=")
		switch strings.ToLower(key) {
		case "id":
			s.id = value
		case "type":
			s.kind = value
		case "src", "source":
			s.file = value
		case "env":
			s.variable = value
		default:
			return secretSource{}, errForm
		}
	}
	if s.id == "" || (s.kind != "" && s.kind != "file" && s.kind != "env") {
		return secretSource{}, errForm
	}
	return s, nil
}

// read takes the id for the name of a variable if no source is given, or else for that of a file, as Docker does.
func (s secretSource) read() ([]byte, error) {
	_, idIsVariable := os.LookupEnv(s.id)
	isVariable := s.variable != "" || s.kind == "env" || (s.kind == "" && s.file == "" && idIsVariable)
	if !isVariable {
		return readSecretFile(cmp.Or(s.file, s.id))
	}
	name := cmp.Or(s.variable, s.file, s.id)
	value, isSet := os.LookupEnv(name)
	if !isSet {
		return nil, fmt.Errorf("the variable for %s is not set", s.id)
	}
	return []byte(value), nil
}

func readSecretFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSecretFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxSecretFileBytes {
		return nil, fmt.Errorf("%s is larger than %d KiB", name, maxSecretFileBytes>>10)
	}
	return content, nil
}

func addSSHFlag(options *ramet.BuildOptions, flag string) error {
	id, files, _ := strings.Cut(flag, "=")
	errAgent := fmt.Errorf("an agent cannot be forwarded to a build; name the file of a key, as in %s=$HOME/.ssh/id_ed25519", id)
	if files == "" {
		return errAgent
	}
	for name := range strings.SplitSeq(files, ",") {
		if info, err := os.Stat(name); err == nil && info.Mode().Type() == os.ModeSocket {
			return errAgent
		}
		key, err := readSecretFile(name)
		if err != nil {
			return err
		}
		options.SSH[id] = append(options.SSH[id], string(key))
	}
	return nil
}
