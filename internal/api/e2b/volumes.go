package e2b

import (
	"net/http"
	"strings"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

type volumeRoutes struct{ *Handler }

func (h volumeRoutes) register() {
	h.route("POST /volumes", "createVolume", apikey.Sandboxes, routing.NewVolume, h.create)
	h.route("GET /volumes", "listVolumes", apikey.Read, routing.ToVolumes, h.list)
	h.route("GET /volumes/{id}", "getVolume", apikey.Sandboxes, routing.ToVolumes, h.get) // The response has a token.
	h.route("DELETE /volumes/{id}", "deleteVolume", apikey.Sandboxes, routing.ToVolumes, h.delete)

	h.fileRoute("GET /volumecontent/{id}/file", "readVolumeFile", readVolumeFile)
	h.fileRoute("PUT /volumecontent/{id}/file", "writeVolumeFile", writeVolumeFile)
	h.fileRoute("POST /volumecontent/{id}/dir", "makeVolumeDirectory", makeVolumeDirectory)
	h.fileRoute("GET /volumecontent/{id}/dir", "listVolumeFiles", listVolumeFiles)
	h.fileRoute("GET /volumecontent/{id}/path", "statVolumeFile", statVolumeFile)
	h.fileRoute("PATCH /volumecontent/{id}/path", "changeVolumeFile", changeVolumeFile)
	h.fileRoute("DELETE /volumecontent/{id}/path", "removeVolumeFile", removeVolumeFile)
}

// fileRoute adds a route that takes a volume's token, and acts on the file in the query parameter "path".
func (h volumeRoutes) fileRoute(pattern, operation string, handle func(c *api.Call, files volume.Files, name string) error) {
	h.Register(h.control, api.Route{
		Operation: "e2b." + operation, Pattern: pattern,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes,
		Identify: h.identifyVolume, WriteError: writeVolumeError,
		Handle: func(c *api.Call) error {
			_, files, err := h.Volumes.ByID(c.Project, c.PathValue("id"))
			if err != nil {
				return err
			}
			return handle(c, files, c.Query("path"))
		},
	})
}

func writeVolumeError(c *api.Call, err *errdefs.Error) {
	setRetryHeader(c, err)
	_ = c.Reply(errorStatus(err), object{"code": err.Code, "message": err.Message}) // It always encodes.
}

func (h volumeRoutes) create(c *api.Call) error {
	var asked struct {
		Name string `json:"name"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	made, err := h.Volumes.Create(c.Context(), c.Project, asked.Name, 0)
	if err != nil {
		return err
	}
	c.CreatedID = made.ID
	return c.Reply(http.StatusCreated, h.describe(c, made.Record))
}

func (h volumeRoutes) list(c *api.Call) error {
	listed := api.Map(h.Volumes.List(c.Project), func(v volume.Status) object { return object{"volumeID": v.ID, "name": v.Name} })
	return c.Reply(http.StatusOK, listed)
}

func (h volumeRoutes) get(c *api.Call) error {
	record, _, err := h.Volumes.ByID(c.Project, c.PathValue("id"))
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, h.describe(c, record))
}

func (h volumeRoutes) delete(c *api.Call) error {
	return c.ReplyNoContent(h.Volumes.DeleteByID(c.Context(), c.Project, c.PathValue("id")))
}

func (h volumeRoutes) describe(c *api.Call, r volume.Record) object {
	token, _ := h.volumeToken(c.ID, c.Project, r.ID) // The key has just worked.
	return object{"volumeID": r.ID, "name": r.Name, "token": token}
}

// volumeToken returns the token for a volume's files, which works for as long as the key that has asked for it.
func (h volumeRoutes) volumeToken(keyID, project, id string) (token string, works bool) {
	hash, works := h.Keys.HashOf(keyID)
	return h.sign("volume", hash, project, id) + "." + keyID + "." + project, works
}

func (h volumeRoutes) identifyVolume(r *http.Request) (api.Caller, error) {
	given := api.Bearer(r)
	_, rest, _ := strings.Cut(given, ".")
	keyID, project, _ := strings.Cut(rest, ".")
	token, works := h.volumeToken(keyID, project, r.PathValue("id"))
	if !works || !apikey.Same(given, token) {
		return api.Caller{}, h.Reject(r, errdefs.New(errdefs.Unauthenticated, "the volume's token is wrong, or its key has ended"))
	}
	key := apikey.Key{ID: keyID, Project: project}
	return h.Admit(r, api.Caller{Key: key, Credential: "volume:" + r.PathValue("id"), ObtainedBy: key.Holder()})
}
