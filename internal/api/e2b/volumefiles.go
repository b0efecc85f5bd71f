package e2b

import (
	"io"
	"math"
	"net/http"
	"path"
	"strconv"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

func describeVolumeFile(info guest.FileInfo) object {
	uid, _ := strconv.Atoi(info.Owner) // A volume gives numbers.
	gid, _ := strconv.Atoi(info.Group)
	described := object{
		"name":  path.Base(info.Path),
		"path":  info.Path,
		"type":  info.Type,
		"size":  info.Size,
		"mode":  info.Mode,
		"uid":   uid,
		"gid":   gid,
		"atime": info.AccessedAt,
		"mtime": info.ModifiedAt,
		"ctime": info.ChangedAt,
	}
	if info.Type == guest.OtherFile {
		described["type"] = "unknown"
	}
	if info.Target != "" {
		described["target"] = info.Target
	}
	return described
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

func writeVolumeFile(c *api.Call, files volume.Files, name string) error {
	return makeOnVolume(c, files, name, func(mode *uint32) (guest.FileInfo, error) { return files.Write(name, mode, c.Request.Body) })
}

func makeVolumeDirectory(c *api.Call, files volume.Files, name string) error {
	if !isForced(c) {
		if _, err := files.Stat(path.Dir(path.Clean("/" + name))); err != nil {
			return err
		}
	}
	return makeOnVolume(c, files, name, func(mode *uint32) (guest.FileInfo, error) { return files.MakeDir(name, mode) })
}

func isForced(c *api.Call) bool { return c.Query("force") == "true" }

// makeOnVolume creates a file or a directory, with the owner and the mode that the query gives.
func makeOnVolume(c *api.Call, files volume.Files, name string, create func(mode *uint32) (guest.FileInfo, error)) error {
	uid, err := optionalNumber(c, "uid", math.MaxInt32)
	if err != nil {
		return err
	}
	gid, err := optionalNumber(c, "gid", math.MaxInt32)
	if err != nil {
		return err
	}
	mode, err := optionalNumber(c, "mode", 0o7777)
	if err != nil {
		return err
	}
	if _, err := files.Stat(name); err == nil && !isForced(c) {
		return errdefs.New(errdefs.Conflict, "%.200s exists already; set force", name)
	}
	info, err := create(mode)
	if err != nil {
		return err
	}
	if uid != nil || gid != nil {
		info, err = files.Change(name, uid, gid, nil)
		if err != nil {
			return err
		}
	}
	return c.Reply(http.StatusCreated, describeVolumeFile(info))
}

// optionalNumber returns nil for a query parameter that is missing.
func optionalNumber(c *api.Call, name string, most int64) (*uint32, error) {
	n, err := c.QueryInt(name, 0, most, -1)
	if err != nil || n < 0 {
		return nil, err
	}
	return new(uint32(n)), nil
}

func listVolumeFiles(c *api.Call, files volume.Files, name string) error {
	depth, err := c.QueryInt("depth", 1, math.MaxInt32, 1)
	if err != nil {
		return err
	}
	found, err := files.ListTo(name, int(depth))
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, api.Map(found, describeVolumeFile))
}

func statVolumeFile(c *api.Call, files volume.Files, name string) error {
	info, err := files.Stat(name)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, describeVolumeFile(info))
}

func changeVolumeFile(c *api.Call, files volume.Files, name string) error {
	var asked struct{ UID, GID, Mode *uint32 }
	if err := c.Decode(&asked); err != nil {
		return err
	}
	info, err := files.Change(name, asked.UID, asked.GID, asked.Mode)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, describeVolumeFile(info))
}

func removeVolumeFile(c *api.Call, files volume.Files, name string) error {
	return c.ReplyNoContent(files.Remove(name, true))
}
