import { useRef } from "preact/hooks";
import type { Metrics, SandboxInfo } from "ramet";
import { client } from "../api";
import { bytes, counted, mebibyte } from "../format";
import { pollInterval, useLoad } from "../load";

const kept = 60;

/** Those since the page was opened, oldest first. The server keeps none. */
export function useReadings({ id, state }: SandboxInfo): Metrics[] {
  const readings = useRef<Metrics[]>([]);
  const read = async () => (readings.current = state === "running" ? [...readings.current, await client.sandbox(id).metrics()].slice(-kept) : []);
  return useLoad(state, read, pollInterval).value ?? [];
}

/** Whether it has done anything between the last two. A step, with its save, takes more CPU than this. */
export function isActive(readings: Metrics[]): boolean {
  const [before, now] = readings.slice(-2);
  return now !== undefined && (now.busyCpus > 0.003 || now.memoryBytes !== before.memoryBytes || now.diskBytes !== before.diskBytes);
}

function Figure({ name, value, of, series, least }: { name: string; value?: string; of?: string; series: number[]; least: number }) {
  const top = 1.15 * Math.max(least, ...series);
  const points = series.map((y, i) => `${(100 * i) / (series.length - 1)},${20 - (19 * y) / top - 0.5}`).join(" ");
  return (
    <div class="card">
      <dt>{name}</dt>
      <dd>
        {value ?? "–"} <small>{of}</small>
        <svg viewBox="0 0 100 20" preserveAspectRatio="none" aria-hidden>
          {series.length > 1 && <polygon points={`0,20 ${points} 100,20`} />}
          {series.length > 1 && <polyline points={points} />}
        </svg>
      </dd>
    </div>
  );
}

export function Use({ readings }: { readings: Metrics[] }) {
  const now = readings.at(-1);
  const moved = readings.map((reading) => reading.sentBytes + reading.receivedBytes);
  return (
    <dl class="figures">
      <Figure name="CPU" value={now?.busyCpus.toFixed(2)} of={now && `of ${counted(now.cpus, "CPU")}`} series={readings.map((r) => r.busyCpus)} least={0.5} />
      <Figure name="Memory" value={now && bytes(now.memoryBytes)} of={now && `of ${bytes(now.memoryMiB * mebibyte)}`} series={readings.map((r) => r.memoryBytes)} least={64 * mebibyte} />
      <Figure name="Disk" value={now && bytes(now.diskBytes)} of={now && `of ${bytes(now.diskMiB * mebibyte)}`} series={readings.map((r) => r.diskBytes)} least={16 * mebibyte} />
      <Figure
        name="Network"
        value={now && bytes(now.receivedBytes)}
        of={now && `in, ${bytes(now.sentBytes)} out`}
        series={moved.map((total, i) => Math.max(0, total - (moved[i - 1] ?? total)))}
        least={64 << 10}
      />
    </dl>
  );
}
