/** A surface that pans and zooms: by dragging, by pinching or Ctrl and the wheel, by buttons, and by keys. */

import { select } from "d3-selection";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Rect } from "../graph/layout";
import { IconButton } from "./bits";
import { useSize } from "./rows";

const MARGIN = 16;
/** Below this the labels cannot be read, so a large graph starts on a part of itself. */
const LEGIBLE = 0.8;
const ZOOM_STEP = 1.3;

interface Props {
  /** The drawing's extent. A new object means a new drawing. */
  extent: { width: number; height: number };
  /** The part to keep in view. */
  target?: Rect;
  label: string;
  active?: string;
  onKeyDown(event: KeyboardEvent): void;
  children: ComponentChildren;
}

export function Canvas({ extent, target, label, active, onKeyDown, children }: Props) {
  const surface = useRef<SVGSVGElement>(null);
  const content = useRef<SVGGElement>(null);
  const frame = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(frame);
  const behaviour = useMemo(
    () =>
      zoom<SVGSVGElement, unknown>()
        .scaleExtent([0.02, 3])
        .clickDistance(4)
        .filter((event: MouseEvent) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button))
        .wheelDelta((event: WheelEvent) => -Math.max(-30, Math.min(30, event.deltaY)) / 100)
        .on("zoom", (event) => content.current?.setAttribute("transform", String(event.transform))),
    [],
  );
  const svg = () => select(surface.current as SVGSVGElement);
  const current = () => zoomTransform(surface.current as SVGSVGElement);
  useLayoutEffect(() => void svg().call(behaviour).on("dblclick.zoom", null), [behaviour]);

  const fitting = Math.min(1, (width - 2 * MARGIN) / extent.width, (height - 2 * MARGIN) / extent.height);
  const centre = (scale: number, on?: Rect) => {
    // Along an axis where the drawing fits it is centred; along any other it leaves no blank at its ends.
    const offset = (room: number, length: number, middle: number) =>
      length * scale <= room - 2 * MARGIN
        ? (room - length * scale) / 2
        : Math.max(room - MARGIN - length * scale, Math.min(MARGIN, room / 2 - middle * scale));
    const x = offset(width, extent.width, on ? on.x + on.width / 2 : extent.width / 2);
    const y = offset(height, extent.height, on ? on.y + Math.min(on.height, height / scale - 40) / 2 : 0);
    svg().call(behaviour.transform, zoomIdentity.translate(x, y).scale(scale));
  };
  const shown = useRef<Props["extent"]>();
  useLayoutEffect(() => {
    if (!width) return;
    behaviour.extent([
      [0, 0],
      [width, height],
    ]);
    const now = current();
    const [left, top] = target ? now.apply([target.x, target.y]) : [0, 0];
    const visible =
      !target ||
      (left >= 0 && top >= 0 && left + target.width * now.k <= width && top + target.height * now.k <= height);
    if (shown.current !== extent) centre(Math.max(fitting, LEGIBLE), target);
    else if (!visible) centre(now.k, target);
    shown.current = extent;
  }, [extent, target, width, height]);

  const scaleBy = (factor: number) => svg().call(behaviour.scaleBy, factor);
  const panBy = (x: number, y: number) => svg().call(behaviour.translateBy, x / current().k, y / current().k);
  const onKey = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const pan = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    if (pan && event.shiftKey) panBy(...(pan as [number, number]));
    else if (event.key === "+" || event.key === "=") scaleBy(ZOOM_STEP);
    else if (event.key === "-") scaleBy(1 / ZOOM_STEP);
    else if (event.key === "0") centre(fitting);
    else return onKeyDown(event);
    event.preventDefault();
  };
  // The wheel scrolls the notebook until the drawing has the focus.
  const onWheel = (event: WheelEvent) => {
    if (event.ctrlKey || event.metaKey || !frame.current?.matches(":focus, .cd-fill *")) return;
    event.preventDefault();
    panBy(-event.deltaX, -event.deltaY);
  };
  return (
    <div class="cd-canvas">
      <div
        ref={frame}
        role="listbox"
        aria-label={label}
        aria-activedescendant={active}
        tabIndex={0}
        onKeyDown={onKey}
        onWheel={onWheel}
        onPointerDown={() => frame.current?.focus({ preventScroll: true })}
      >
        <svg ref={surface} role="presentation">
          <g ref={content}>{children}</g>
        </svg>
      </div>
      <div class="cd-zoom">
        <IconButton icon="plus" label="Zoom in" onClick={() => scaleBy(ZOOM_STEP)} />
        <IconButton icon="minus" label="Zoom out" onClick={() => scaleBy(1 / ZOOM_STEP)} />
        <IconButton icon="fit" label="Fit the graph" onClick={() => centre(fitting)} />
      </div>
    </div>
  );
}
