import { useEffect, useMemo } from "preact/hooks";
import type { FileInfo, Files } from "ramet";
import { bytes, mebibyte, printable } from "../format";
import { useLoad } from "../load";
import { Await, Empty } from "../ui/states";

/** A transfer goes through the page's memory. */
export const mostTransferred = 256 * mebibyte;
const mostText = 512 << 10;
const mostImage = 16 * mebibyte;

/** SVG is not among them: it can hold scripts, so it is shown as text. */
const imageTypes = new Map(Object.entries({ png: "image/png", jpg: "image/jpeg", jpeg: "image/jpeg", gif: "image/gif", webp: "image/webp" }));

/** Counts for itself, since the size that a sandbox gives need not be true. */
async function readUpTo(files: Files, path: string, most: number, type: string): Promise<{ blob: Blob; cut: boolean }> {
  const reader = (await files.stream(path)).getReader();
  const parts: Uint8Array<ArrayBuffer>[] = [];
  let size = 0;
  while (size <= most) {
    const { value } = await reader.read();
    if (!value) break;
    parts.push(value as Uint8Array<ArrayBuffer>);
    size += value.length;
  }
  await reader.cancel();
  return { blob: new Blob(parts).slice(0, most, type), cut: size > most };
}

export async function download(files: Files, path: string, name: string): Promise<void> {
  const { blob, cut } = await readUpTo(files, path, mostTransferred, "application/octet-stream");
  if (cut) throw new Error(`This file is larger than ${bytes(mostTransferred)}; use “ramet cp” for it.`);
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function Picture({ blob }: { blob: Blob }) {
  const url = useMemo(() => URL.createObjectURL(blob), [blob]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return <img class="card picture" src={url} alt="The file, as an image" />;
}

export function Preview({ files, file }: { files: Files; file: FileInfo }) {
  if (file.type !== "file") return <Empty title="This is not a regular file" />;
  return <Content files={files} file={file} />;
}

function Content({ files, file }: { files: Files; file: FileInfo }) {
  const imageType = file.size <= mostImage ? imageTypes.get(file.path.replace(/.*\./s, "").toLowerCase()) : undefined;
  const loaded = useLoad(JSON.stringify(file), async () => {
    const { blob, cut } = await readUpTo(files, file.path, imageType ? mostImage : mostText, imageType ?? "text/plain");
    return { blob, cut, text: imageType ? "" : await blob.text() };
  });
  return (
    <Await loaded={loaded}>
      {({ blob, cut, text }) => {
        if (blob.size === 0) return <Empty title="This file is empty" />;
        if (imageType) return <Picture blob={blob} />;
        if (text.includes("\0")) return <Empty title={`This file of ${bytes(file.size)} is not text`} />;
        return (
          <>
            {cut && <div class="notice warn">Only the first {bytes(mostText)} of {bytes(file.size)} are shown.</div>}
            <pre class="text tall" role="region" aria-label="Content" tabIndex={0}>
              {printable(text)}
            </pre>
          </>
        );
      }}
    </Await>
  );
}
