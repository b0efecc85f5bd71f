package e2b

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"path"
	"strconv"
	"strings"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

func (h *Handler) routeVolumes() {
	h.route("POST /volumes", "createVolume", apikey.Sandboxes, routing.NewVolume, func(c *api.Call) error {
		var asked struct {
			Name string `json:"name"`
		}
		if err := c.Decode(&asked); err != nil {
			return err
		}
		made, err := h.Volumes.Create(c.Context(), c.Project, asked.Name, 0)
		c.CreatedID = made.ID
		return h.replyVolume(c, http.StatusCreated, made.Record, err)
	})
	h.route("GET /volumes", "listVolumes", apikey.Read, routing.ToVolumes, func(c *api.Call) error {
		return c.Reply(http.StatusOK, api.Map(h.Volumes.List(c.Project), func(v volume.Status) object { return object{"volumeID": v.ID, "name": v.Name} }))
	})
	h.route("GET /volumes/{id}", "getVolume", apikey.Sandboxes, routing.ToVolumes, func(c *api.Call) error {
		record, _, err := h.Volumes.ByID(c.Project, c.PathValue("id"))
		return h.replyVolume(c, http.StatusOK, record, err)
	})
	h.route("DELETE /volumes/{id}", "deleteVolume", apikey.Sandboxes, routing.ToVolumes, func(c *api.Call) error {
		record, _, err := h.Volumes.ByID(c.Project, c.PathValue("id"))
		if err == nil {
			err = h.Volumes.Delete(c.Context(), c.Project, record.Name, false)
		}
		return c.ReplyNoContent(err)
	})
	h.onVolume("GET", "file", "readVolumeFile", readVolumeFile)
	h.onVolume("PUT", "file", "writeVolumeFile", func(c *api.Call, files volume.Files, name string) error {
		return makeOnVolume(c, files, name, func(mode *uint32) (guest.FileInfo, error) { return files.Write(name, mode, c.Request.Body) })
	})
	h.onVolume("POST", "dir", "makeVolumeDirectory", func(c *api.Call, files volume.Files, name string) error {
		if _, err := files.Stat(path.Dir(path.Clean("/" + name))); err != nil && c.Query("force") != "true" {
			return err
		}
		return makeOnVolume(c, files, name, func(mode *uint32) (guest.FileInfo, error) { return files.MakeDir(name, mode) })
	})
	h.onVolume("GET", "dir", "listVolumeFiles", func(c *api.Call, files volume.Files, name string) error {
		depth, depthErr := c.QueryInt("depth", 1, math.MaxInt32, 1)
		found, err := files.ListTo(name, int(depth))
		if err := cmp.Or(depthErr, err); err != nil {
			return err
		}
		return c.Reply(http.StatusOK, api.Map(found, describeOnVolume))
	})
	h.onVolume("GET", "path", "statVolumeFile", func(c *api.Call, files volume.Files, name string) error {
		info, err := files.Stat(name)
		return replyOnVolume(c, http.StatusOK, info, err)
	})
	h.onVolume("PATCH", "path", "changeVolumeFile", func(c *api.Call, files volume.Files, name string) error {
		var asked struct{ UID, GID, Mode *uint32 }
		if err := c.Decode(&asked); err != nil {
			return err
		}
		info, err := files.Change(name, asked.UID, asked.GID, asked.Mode)
		return replyOnVolume(c, http.StatusOK, info, err)
	})
	h.onVolume("DELETE", "path", "removeVolumeFile", func(c *api.Call, files volume.Files, name string) error {
		return c.ReplyNoContent(files.Remove(name, true))
	})
}

// volumeToken works for as long as the key that has asked for it.
func (h *Handler) volumeToken(keyID, project, id string) (token string, works bool) {
	hash, works := h.Keys.HashOf(keyID)
	return h.sign("volume", hash, project, id) + "." + keyID + "." + project, works
}

func (h *Handler) identifyVolume(r *http.Request) (api.Caller, error) {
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

func (h *Handler) replyVolume(c *api.Call, status int, r volume.Record, err error) error {
	if err != nil {
		return err
	}
	token, _ := h.volumeToken(c.ID, c.Project, r.ID) // The key has just worked.
	return c.Reply(status, object{"volumeID": r.ID, "name": r.Name, "token": token})
}

func (h *Handler) onVolume(method, part, operation string, handle func(c *api.Call, files volume.Files, name string) error) {
	h.Register(h.control, api.Route{
		Operation: "e2b." + operation, Pattern: method + " /volumecontent/{id}/" + part,
		Scope: apikey.Sandboxes, Routing: routing.ToVolumes, Identify: h.identifyVolume,
		Handle: func(c *api.Call) error {
			_, files, err := h.Volumes.ByID(c.Project, c.PathValue("id"))
			if err != nil {
				return err
			}
			return handle(c, files, c.Query("path"))
		},
		WriteError: func(c *api.Call, err *errdefs.Error) {
			_ = c.Reply(failureOf(c, err).Code, object{"code": err.Code, "message": err.Message}) // It always encodes.
		},
	})
}

func describeOnVolume(info guest.FileInfo) object {
	uid, _ := strconv.Atoi(info.Owner) // A volume gives numbers.
	gid, _ := strconv.Atoi(info.Group)
	described := object{
		"name": path.Base(info.Path), "path": info.Path, "type": strings.Replace(string(info.Type), string(guest.OtherFile), "unknown", 1), "size": info.Size,
		"mode": info.Mode, "uid": uid, "gid": gid, "atime": info.AccessedAt, "mtime": info.ModifiedAt, "ctime": info.ChangedAt,
	}
	if info.Target != "" {
		described["target"] = info.Target
	}
	return described
}

func replyOnVolume(c *api.Call, status int, info guest.FileInfo, err error) error {
	if err != nil {
		return err
	}
	return c.Reply(status, describeOnVolume(info))
}

func readVolumeFile(c *api.Call, files volume.Files, name string) error {
	data, err := files.Read(name, 0)
	if err != nil {
		return err
	}
	defer data.Close()
	startDownload(c, name)
	_, err = io.Copy(c, data)
	return err
}

func makeOnVolume(c *api.Call, files volume.Files, name string, create func(mode *uint32) (guest.FileInfo, error)) (err error) {
	option := func(key string, most int64) *uint32 {
		n, failure := c.QueryInt(key, 0, most, -1)
		if err = cmp.Or(err, failure); n < 0 {
			return nil
		}
		return new(uint32(n))
	}
	uid, gid, mode := option("uid", math.MaxInt32), option("gid", math.MaxInt32), option("mode", 0o7777)
	if err != nil {
		return err
	} else if _, missing := files.Stat(name); missing == nil && c.Query("force") != "true" {
		return errdefs.New(errdefs.Conflict, "%.200s exists already; set force", name)
	}
	info, err := create(mode)
	if err == nil && (uid != nil || gid != nil) {
		info, err = files.Change(name, uid, gid, nil)
	}
	return replyOnVolume(c, http.StatusCreated, info, err)
}
