package e2b

import (
	"net/http"
	"slices"
	"strings"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
	"ramet/internal/sys/errdefs"
)

// secretPrefix comes before a secret's name in its id.
const secretPrefix = "sec_"

type secretRoutes struct{ *Handler }

func (h secretRoutes) register() {
	h.route("POST /secrets", "createSecret", apikey.All, routing.Anywhere, h.create)
	h.route("GET /secrets", "listSecrets", apikey.Read, routing.Anywhere, h.list)
	h.route("GET /secrets/{id}", "getSecret", apikey.Read, routing.Anywhere, h.get)
	h.route("POST /secrets/{id}", "updateSecret", apikey.All, routing.Anywhere, h.update)
	h.route("DELETE /secrets/{id}", "deleteSecret", apikey.All, routing.Anywhere, h.delete)
}

func describeSecret(s secrets.Secret) object {
	if s.Labels == nil {
		s.Labels = map[string]string{}
	}
	return object{
		"secretID":              secretPrefix + s.Name,
		"name":                  s.Name,
		"currentVersion":        s.Version,
		"metadata":              s.Labels,
		"createdAt":             s.CreatedAt,
		"updatedAt":             s.UpdatedAt,
		"randomizedPlaceholder": false,
		"placeholder":           "${e2b.secrets." + s.Name + "}",
	}
}

type secretContent struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func (h secretRoutes) create(c *api.Call) error {
	var asked struct {
		Name string `json:"name"`
		secretContent
		RandomizedPlaceholder bool `json:"randomizedPlaceholder"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	if asked.RandomizedPlaceholder {
		return api.Unsupported("randomizedPlaceholder", "bind the secret to its hosts with `ramet secret set`")
	}
	name := strings.ToLower(asked.Name)
	if strings.HasPrefix(name, secretPrefix) {
		return errdefs.Field("name", "cannot begin with %s", secretPrefix)
	}
	secret := secrets.Secret{Project: c.Project, Name: name, Unbound: true, Labels: asked.Metadata}
	secret, err := h.Network.CreateSecret(c.Context(), secret, asked.Value)
	if err != nil {
		return err
	}
	c.CreatedID = secret.Name
	return c.Reply(http.StatusCreated, describeSecret(secret))
}

func (h secretRoutes) list(c *api.Call) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	all, err := h.Network.Secrets(c.Context(), c.Project)
	if err != nil {
		return err
	}
	after := c.Query("nextToken")
	rest := slices.DeleteFunc(all, func(s secrets.Secret) bool { return s.Name <= after })
	return replyPage(c, rest, limit, func(s secrets.Secret) string { return s.Name }, describeSecret)
}

// find returns the secret whose id or name is in the wildcard {id}. E2B's names are in lower case, and Ramet's need not be.
func (h secretRoutes) find(c *api.Call) (secrets.Secret, error) {
	name := strings.TrimPrefix(c.PathValue("id"), secretPrefix)
	secret, err := h.Vault.Get(c.Context(), c.Project, name)
	if errdefs.Is(err, errdefs.NotFound) {
		return h.Vault.Get(c.Context(), c.Project, strings.ToLower(name))
	}
	return secret, err
}

func (h secretRoutes) get(c *api.Call) error {
	secret, err := h.find(c)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, describeSecret(secret))
}

func (h secretRoutes) update(c *api.Call) error {
	secret, err := h.find(c)
	if err != nil {
		return err
	}
	var asked secretContent
	if err := c.Decode(&asked); err != nil {
		return err
	}
	secret, err = h.Network.UpdateSecret(c.Context(), c.Project, secret.Name, asked.Value, asked.Metadata)
	if err != nil {
		return err
	}
	c.CreatedID = secret.Name
	return c.Reply(http.StatusOK, describeSecret(secret))
}

func (h secretRoutes) delete(c *api.Call) error {
	secret, err := h.find(c)
	if err != nil {
		return err
	}
	return c.ReplyNoContent(h.Network.DeleteSecret(c.Context(), c.Project, secret.Name))
}
