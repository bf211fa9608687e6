/** A list that renders only the rows in view, and that the keyboard can walk. */

import type { ComponentChildren, RefObject } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { classes } from "./bits";

const SPARE = 6;
let panels = 0;

/** An id that no other panel on the page has. Preact's own repeat from one root to the next. */
export function useUniqueId(): string {
  const local = useId();
  return useState(() => `cd${Math.random().toString(36).slice(2, 8)}${panels++}${local}`)[0];
}

export function useSize(ref: RefObject<Element>): { width: number; height: number } {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current as Element;
    const measure = () => {
      const { clientWidth: width, clientHeight: height } = element;
      // A notebook hides the cells that are out of view, which is not a change of size.
      if (width) setSize((old) => (old.width === width && old.height === height ? old : { width, height }));
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, [ref]);
  return size;
}

interface Props {
  label: string;
  count: number;
  rowHeight: number;
  /** The position of the picked row; -1 if none is. */
  picked: number;
  /** The row to scroll to, by default the picked one. */
  reveal?: number;
  /** The width that the widest row needs, in characters. */
  columns?: number;
  class?: string;
  rowClass?(index: number): string | false | undefined;
  row(index: number): ComponentChildren;
  onPick(index: number): void;
}

export function Rows(props: Props) {
  const { count, rowHeight, picked, reveal = picked, onPick } = props;
  const id = useUniqueId();
  const ref = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const { height } = useSize(ref);
  const revealed = useRef(NaN);
  useLayoutEffect(() => {
    const list = ref.current as HTMLDivElement;
    const y = reveal * rowHeight;
    if (height && reveal >= 0 && (y < list.scrollTop || y + rowHeight > list.scrollTop + height)) {
      // A step scrolls by a row; a jump leaves some rows above its target.
      const near = Math.abs(reveal - revealed.current) === 1;
      list.scrollTop = !near ? y - height / 3 : y < list.scrollTop ? y : y + rowHeight - height;
    }
    if (height) revealed.current = reveal;
    setTop(list.scrollTop);
  }, [reveal, rowHeight, height, count]);

  const page = Math.max(1, Math.floor(height / rowHeight) - 1);
  const onKeyDown = (event: KeyboardEvent) => {
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -count, End: count };
    const move = moves[event.key as keyof typeof moves];
    if (!move || !count) return;
    event.preventDefault();
    const from = picked >= 0 ? picked : Math.max(reveal, 0) - Math.sign(move);
    onPick(Math.max(0, Math.min(count - 1, from + move)));
  };
  const first = Math.max(0, Math.min(count, Math.floor(top / rowHeight)) - SPARE);
  const last = Math.min(count, first + Math.ceil((height || 400) / rowHeight) + 2 * SPARE);
  const shown = Array.from({ length: last - first }, (_, offset) => first + offset);
  return (
    <div
      ref={ref}
      class={classes("cd-rows", props.class)}
      role="listbox"
      aria-label={props.label}
      aria-activedescendant={shown.includes(picked) ? `${id}-${picked}` : undefined}
      tabIndex={0}
      onScroll={(event) => setTop(event.currentTarget.scrollTop)}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: count * rowHeight, paddingTop: first * rowHeight, minWidth: `${props.columns ?? 0}ch` }}>
        {shown.map((index) => (
          <div
            key={index}
            id={`${id}-${index}`}
            class={classes("cd-row", props.rowClass?.(index))}
            style={{ height: rowHeight }}
            role="option"
            aria-selected={index === picked}
            aria-posinset={index + 1}
            aria-setsize={count}
            onClick={() => onPick(index)}
          >
            {props.row(index)}
          </div>
        ))}
      </div>
    </div>
  );
}
