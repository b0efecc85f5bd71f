// What outlives a sandbox: snapshots, volumes, artifacts and the archive.

import type { Data } from "./bytes.js";
import { Files } from "./files.js";
import { Resource } from "./resource.js";
import type { Link, Network } from "./types.js";
import { segment } from "./wire.js";

/** A stored state of a sandbox. Its name works wherever its id does. */
export interface Snapshot {
  id: string;
  name?: string;
  sandboxId?: string;
  template: string;
  filesOnly: boolean;
  /** With what it shares. */
  sizeBytes: number;
  createdAt: Date;
  archived?: boolean;
  /** The rules and limits that its sandbox had, and that new ones inherit. */
  network?: Network;
}

/** A name that a snapshot has changed over its image, or a directory above one. */
export interface ChangedFile {
  path: string;
  type: "file" | "directory" | "symlink" | "hardlink" | "deleted" | "other";
  size: number;
  mode: string;
  /** It hides all that the image has below it. */
  opaque?: boolean;
}

export class Snapshots extends Resource {
  /** Newest first. */
  list(): Promise<Snapshot[]> {
    return this.transport.all("/snapshots", "snapshots");
  }

  async get(id: string): Promise<Snapshot> {
    return this.transport.call("GET", `/snapshots/${segment(id)}`);
  }

  /** Lists what it has changed, without starting a sandbox. */
  async files(id: string): Promise<ChangedFile[]> {
    return (await this.transport.call<{ files: ChangedFile[] }>("GET", `/snapshots/${segment(id)}/files`)).files;
  }

  /**
   * Reads its files as one file. `withoutImage` is for a server that has its template's image.
   * `withMemory` includes its programs and their memory, and so its variables and all else that they have seen.
   */
  async export(id: string, options: { withoutImage?: boolean; withVariables?: boolean; withMemory?: boolean } = {}): Promise<ReadableStream<Uint8Array>> {
    const query = { without_image: options.withoutImage, with_variables: options.withVariables, with_memory: options.withMemory };
    return this.transport.download({ method: "GET", path: `/snapshots/${segment(id)}/export`, query });
  }

  /** Stores an export. Without an admin key it takes only the files. */
  import(data: Data, { name }: { name?: string } = {}): Promise<Snapshot> {
    return this.transport.call("POST", "/snapshots", { query: { name }, data });
  }

  /** Moves it to the server's archive now. */
  async archive(id: string): Promise<Snapshot> {
    return this.transport.call("POST", `/snapshots/${segment(id)}/archive`, { repeatable: true });
  }

  /** Harms no sandbox that was made from it. */
  async delete(id: string): Promise<void> {
    await this.transport.end("DELETE", `/snapshots/${segment(id)}`);
  }
}

/** A file system that several sandboxes can mount at once. */
export interface Volume {
  id: string;
  name: string;
  sizeMiB: number;
  usedBytes: number;
  /** A folder of the host's, which is read-only and is not measured. */
  host?: boolean;
  createdAt: Date;
}

export class Volumes extends Resource {
  /** Its size defaults to 10 GiB. */
  create(name: string, options: { sizeMiB?: number } = {}): Promise<Volume> {
    return this.transport.call("POST", "/volumes", { json: { ...options, name } });
  }

  list(): Promise<Volume[]> {
    return this.whole("volumes");
  }

  async get(name: string): Promise<Volume> {
    return this.transport.call("GET", `/volumes/${segment(name)}`);
  }

  /** Its files, without a sandbox. Paths begin at its root, and follow no link. */
  files(name: string): Files {
    return new Files(this.transport, `/volumes/${segment(name)}`);
  }

  /** Removes nothing, even if it holds more. */
  async resize(name: string, sizeMiB: number): Promise<Volume> {
    return this.transport.call("PATCH", `/volumes/${segment(name)}`, { json: { sizeMiB }, repeatable: true });
  }

  /** It takes `force` for one that is mounted. Those sandboxes go on, and find the mount stale. */
  async delete(name: string, { force }: { force?: boolean } = {}): Promise<void> {
    await this.transport.call("DELETE", `/volumes/${segment(name)}`, { query: { force } });
  }
}

/** A file that was saved from a sandbox. */
export interface Artifact {
  id: string;
  name: string;
  sandboxId: string;
  path: string;
  sizeBytes: number;
  sha256: string;
  createdAt: Date;
  expiresAt?: Date;
}

export class Artifacts extends Resource {
  /** The project's or one sandbox's, newest first. */
  list(filter: { sandbox?: string } = {}): Promise<Artifact[]> {
    return this.transport.all("/artifacts", "artifacts", filter);
  }

  async get(id: string): Promise<Artifact> {
    return this.transport.call("GET", `/artifacts/${segment(id)}`);
  }

  async read(id: string): Promise<Uint8Array> {
    return this.transport.bytes({ method: "GET", path: `/artifacts/${segment(id)}/content` });
  }

  async stream(id: string): Promise<ReadableStream<Uint8Array>> {
    return this.transport.download({ method: "GET", path: `/artifacts/${segment(id)}/content` });
  }

  /** Lets anyone read it, by default for an hour. */
  async link(id: string, options: { ttlMs?: number } = {}): Promise<Link> {
    return this.transport.call("POST", `/artifacts/${segment(id)}/links`, { json: options, repeatable: true });
  }

  /** Also ends its links. */
  async delete(id: string): Promise<void> {
    await this.transport.end("DELETE", `/artifacts/${segment(id)}`);
  }
}

export interface ArchiveStatus {
  snapshots: number;
  /** Those that are still to be encrypted anew after a rotation. */
  underOldKeys: number;
  objects: number;
  sizeBytes: number;
}

/** The server's cold storage. It takes an admin key. */
export class Archive extends Resource {
  status(): Promise<ArchiveStatus> {
    return this.transport.call("GET", "/archive");
  }

  /** What it holds is encrypted anew in the background. */
  rotateKey(): Promise<ArchiveStatus> {
    return this.transport.call("POST", "/archive/rotate");
  }
}
