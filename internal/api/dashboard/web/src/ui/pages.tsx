import { useState } from "preact/hooks";

/** Cuts a list into pages, so that none is too long to draw. */
export function usePages<Item>(all: Item[], size: number) {
  const [wanted, setPage] = useState(0);
  const last = Math.max(0, Math.ceil(all.length / size) - 1);
  const page = Math.min(wanted, last);
  const shown = all.slice(page * size, (page + 1) * size);
  const pager = last > 0 && (
    <div class="pager">
      <span role="status">
        {(page * size + 1).toLocaleString("en")}–{(page * size + shown.length).toLocaleString("en")} of {all.length.toLocaleString("en")}
      </span>
      <button aria-disabled={page === 0} onClick={() => setPage(Math.max(0, page - 1))}>
        Previous
      </button>
      <button aria-disabled={page === last} onClick={() => setPage(Math.min(last, page + 1))}>
        Next
      </button>
    </div>
  );
  return { shown, pager };
}
