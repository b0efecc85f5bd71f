import { useEffect, useState } from "preact/hooks";

/** A list that outlives the components which show it. */
export class SharedList<Item extends object> extends EventTarget {
  items: Item[] = [];

  add(item: Item): void {
    this.replace([...this.items, item]);
  }

  remove(item: Item): void {
    this.replace(this.items.filter((other) => other !== item));
  }

  change(item: Item, changes: Partial<Item>): void {
    Object.assign(item, changes);
    this.replace([...this.items]);
  }

  replace(items: Item[]): void {
    this.items = items;
    this.dispatchEvent(new Event("change"));
  }
}

export function useShared<Item extends object>(list: SharedList<Item>): Item[] {
  const [items, setItems] = useState(list.items);
  useEffect(() => {
    const follow = () => setItems(list.items);
    list.addEventListener("change", follow);
    follow();
    return () => list.removeEventListener("change", follow);
  }, [list]);
  return items;
}
