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

// A secret's id is its name after this.
const secretPrefix = "sec_"

func (h *Handler) routeSecrets() {
	h.route("POST /secrets", "createSecret", apikey.All, routing.Anywhere, h.createSecret)
	h.route("GET /secrets", "listSecrets", apikey.Read, routing.Anywhere, h.listSecrets)
	onSecret := func(method, operation string, scope apikey.Scope, handle func(*api.Call, secrets.Secret) error) {
		h.route(method+" /secrets/{id}", operation, scope, routing.Anywhere, func(c *api.Call) error {
			name := strings.TrimPrefix(c.PathValue("id"), secretPrefix)
			secret, err := h.Vault.Get(c.Context(), c.Project, name)
			if errdefs.Is(err, errdefs.NotFound) {
				secret, err = h.Vault.Get(c.Context(), c.Project, strings.ToLower(name))
			}
			if err != nil {
				return err
			}
			return handle(c, secret)
		})
	}
	onSecret("GET", "getSecret", apikey.Read, func(c *api.Call, s secrets.Secret) error { return c.Reply(http.StatusOK, describeSecret(s)) })
	onSecret("POST", "updateSecret", apikey.All, func(c *api.Call, s secrets.Secret) error {
		var asked secretContent
		if err := c.Decode(&asked); err != nil {
			return err
		}
		s, err := h.Network.UpdateSecret(c.Context(), c.Project, s.Name, asked.Value, asked.Metadata)
		if err != nil {
			return err
		}
		return replySecret(c, http.StatusOK, s)
	})
	onSecret("DELETE", "deleteSecret", apikey.All, func(c *api.Call, s secrets.Secret) error {
		return c.ReplyNoContent(h.Network.DeleteSecret(c.Context(), c.Project, s.Name))
	})
}

func describeSecret(s secrets.Secret) object {
	if s.Labels == nil {
		s.Labels = map[string]string{}
	}
	return object{
		"secretID": secretPrefix + s.Name, "name": s.Name, "currentVersion": s.Version, "metadata": s.Labels, "createdAt": s.CreatedAt, "updatedAt": s.UpdatedAt,
		"randomizedPlaceholder": false, "placeholder": "${e2b.secrets." + s.Name + "}",
	}
}

type secretContent struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func replySecret(c *api.Call, status int, s secrets.Secret) error {
	c.CreatedID = s.Name
	return c.Reply(status, describeSecret(s))
}

func (h *Handler) createSecret(c *api.Call) error {
	var asked struct {
		Name string `json:"name"`
		secretContent
		RandomizedPlaceholder bool `json:"randomizedPlaceholder"`
	}
	err := c.Decode(&asked)
	name := strings.ToLower(asked.Name)
	if err != nil {
		return err
	} else if asked.RandomizedPlaceholder {
		return api.Unsupported("randomizedPlaceholder", "bind the secret to its hosts with `ramet secret set`")
	} else if strings.HasPrefix(name, secretPrefix) {
		return errdefs.Field("name", "cannot begin with %s", secretPrefix)
	}
	s, err := h.Network.CreateSecret(c.Context(), secrets.Secret{Project: c.Project, Name: name, Unbound: true, Labels: asked.Metadata}, asked.Value)
	if err != nil {
		return err
	}
	return replySecret(c, http.StatusCreated, s)
}

func (h *Handler) listSecrets(c *api.Call) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	all, err := h.Network.Secrets(c.Context(), c.Project)
	if err != nil {
		return err
	}
	after := c.Query("nextToken")
	return pageOf(c, slices.DeleteFunc(all, func(s secrets.Secret) bool { return s.Name <= after }), limit, func(s secrets.Secret) string { return s.Name }, describeSecret)
}
