/** A size map as a strip, or for two sizes as a grid. A click or an arrow key sets the sizes. */

import { useMemo, useState } from "preact/hooks";
import type { Region, SizeMap } from "../model/types";
import { plural, spaced } from "../model/words";
import { chain, type Scalar } from "../shapes/expr";
import { showValue } from "../shapes/printing";
import { useStore } from "../state/store";
import { type Axis, letter, regionAt, sideOf, valueAt } from "../whatif/cells";
import { classes, toneOf } from "./bits";

const STRIP_CELLS = 256;
const GRID_CELLS = 64;
const TICKS = 5;

/** Cells of one region that lie side by side in a row. */
interface Run {
  row: number;
  start: number;
  length: number;
  region?: Region;
}

export function regionClass(map: SizeMap, region: Region | undefined): string {
  if (!region || region.outcome === "unknown") return "cd-region cd-unexplored";
  const tone = toneOf(region.outcome);
  const shade = map.regions.filter((each) => toneOf(each.outcome) === tone).indexOf(region) % 3;
  return `cd-region cd-${tone} cd-shade-${shade}`;
}

/** The cell that stands for a value; -1 if it lies outside the range. */
function cellOf({ values }: Axis, value: number): number {
  return value > (values.at(-1) ?? 0) ? -1 : values.findLastIndex((each) => each <= value);
}

function Ticks({ axis, vertical }: { axis: Axis; vertical?: boolean }) {
  const count = axis.values.length;
  const wanted = count <= (vertical ? 10 : 16) ? count : TICKS;
  const cells = Array.from({ length: wanted }, (_, tick) => Math.round((tick * (count - 1)) / Math.max(1, wanted - 1)));
  return (
    <div class={vertical ? "cd-ticks-y" : "cd-ticks-x"} aria-hidden="true">
      {cells.map((cell) => (
        <span key={cell} style={{ [vertical ? "bottom" : "left"]: `${(100 * (cell + 0.5)) / count}%` }}>
          {showValue(valueAt(axis, cell))}
        </span>
      ))}
    </div>
  );
}

/** The calls of the latest forecast, as a dot for each cell whose area is its share of them. */
function Traffic({ map, x, y }: { map: SizeMap; x: Axis; y?: Axis }) {
  const { results, recorded } = useStore();
  const { forecast } = results.value;
  if (!forecast || forecast.function !== map.function) return null;
  const rows = new Map<string, number>();
  for (const demand of forecast.traffic) {
    const sizes = chain(demand.sizes, recorded.value);
    const cells = [x, y].map((axis) => (axis ? cellOf(axis, Number(sizes.get(axis.name))) : 0));
    if (!cells.includes(-1)) rows.set(cells.join(), (rows.get(cells.join()) ?? 0) + demand.rows);
  }
  const most = Math.max(...rows.values());
  return (
    <>
      {[...rows].map(([key, count]) => {
        const [column = 0, row = 0] = key.split(",").map(Number);
        const style = {
          left: `${(100 * (column + 0.5)) / x.values.length}%`,
          bottom: `${(100 * (row + 0.5)) / (y?.values.length ?? 1)}%`,
          width: `${Math.max(3, 11 * Math.sqrt(count / most))}px`,
        };
        return <u key={key} class="cd-demand" style={style} title={plural(count, "call")} />;
      })}
    </>
  );
}

export function Plot({ map, onPoint }: { map: SizeMap; onPoint(point: [string, Scalar][]): void }) {
  const store = useStore();
  const [hovered, setHovered] = useState<[number, number]>();
  const now = chain(store.point.value?.values ?? new Map(), store.recorded.value);
  const [x, y] = useMemo(() => {
    const most = map.ranges.size > 1 ? GRID_CELLS : STRIP_CELLS;
    return [...map.ranges.keys()].slice(0, 2).map((name) => sideOf(map, name, most));
  }, [map]) as [Axis, Axis?];
  // With more than two sizes the plot is a slice, at the chosen values of the others.
  const others = [...map.ranges.keys()].slice(2).map((name): [string, Scalar] => {
    const value = Number(now.get(name));
    const side = sideOf(map, name, 1, [value]);
    return [name, valueAt(side, Math.max(0, side.values.indexOf(value)))];
  });
  const [columns, rows] = [x.values.length, y?.values.length ?? 1];
  const pointAt = (column: number, row: number): [string, Scalar][] => [
    [x.name, valueAt(x, column)],
    ...(y ? [[y.name, valueAt(y, row)] as [string, Scalar]] : []),
    ...others,
  ];
  const regionOf = (column: number, row: number) =>
    regionAt(map, pointAt(column, row), store.base.value?.values ?? now);
  const cells = useMemo(() => {
    const runs: Run[] = [];
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        const [region, last] = [regionOf(column, row), runs.at(-1)];
        if (column && last && last.region === region) last.length++;
        else runs.push({ row, start: column, length: 1, region });
      }
    }
    const box = ({ row, start, length }: Run, height = 1) => ({
      left: `${(100 * start) / columns}%`,
      width: `${(100 * length) / columns}%`,
      bottom: `${(100 * row) / rows}%`,
      height: `${(100 * height) / rows}%`,
    });
    // Like runs in adjacent rows make one block, which has room for its letter.
    const blocks: [Run, number][] = [];
    const growing = new Map<string, [Run, number]>();
    for (const run of runs) {
      const block = growing.get(`${run.start} ${run.length}`);
      if (block && block[0].region === run.region && block[0].row + block[1] === run.row) block[1]++;
      else growing.set(`${run.start} ${run.length}`, blocks[blocks.push([run, 1]) - 1] as [Run, number]);
    }
    return blocks.map(([run, height], index) => (
      <span key={index} class={regionClass(map, run.region)} style={box(run, height)}>
        {run.region && run.length / columns > 0.022 && height / rows > 0.055 && letter(map.regions.indexOf(run.region))}
      </span>
    ));
  }, [map, x, y, String(others)]);

  const here: [number, number] = [cellOf(x, Number(now.get(x.name))), y ? cellOf(y, Number(now.get(y.name))) : 0];
  const clamp = (cell: number, count: number) => Math.max(0, Math.min(count - 1, Math.floor(cell)));
  const go = (column: number, row: number) => onPoint(pointAt(clamp(column, columns), clamp(row, rows)));
  const under = (event: MouseEvent): [number, number] => {
    const { left, bottom, width, height } = (event.currentTarget as Element).getBoundingClientRect();
    return [
      clamp(((event.clientX - left) / width) * columns, columns),
      clamp(((bottom - event.clientY) / height) * rows, rows),
    ];
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!move) return;
    event.preventDefault();
    go(here[0] + (move[0] ?? 0), here[1] + (move[1] ?? 0));
  };
  const described = (hovered ?? here).every((cell) => cell >= 0) ? (hovered ?? here) : undefined;
  const region = described && regionOf(...described);
  const sizes = described && pointAt(...described).map(([name, value]) => `${name} = ${showValue(value)}`);
  return (
    <div class={classes("cd-plot", y && "cd-grid")}>
      {y && <code class="cd-axis-y">{y.name}</code>}
      {y && <Ticks axis={y} vertical />}
      <div
        class="cd-cells"
        role="application"
        aria-label="Size map"
        tabIndex={0}
        onClick={(event) => go(...under(event))}
        onMouseMove={(event) => setHovered(under(event))}
        onMouseLeave={() => setHovered(undefined)}
        onKeyDown={onKeyDown}
      >
        {cells}
        <Traffic map={map} x={x} y={y} />
        {here.every((cell) => cell >= 0) && (
          <i style={{ left: `${(100 * (here[0] + 0.5)) / columns}%`, bottom: `${(100 * (here[1] + 0.5)) / rows}%` }} />
        )}
      </div>
      <Ticks axis={x} />
      <div class="cd-bar cd-axis-x">
        <code>{x.name}</code>
        {!(x.whole && (y?.whole ?? true)) && <span class="cd-muted">cells show a sample of the range</span>}
        <span class="cd-spacer" />
        {sizes && (hovered || others.length > 0) && (
          <span class="cd-muted cd-ellipsis">
            <code>{sizes.join(", ")}</code>
            {region ? `: ${letter(map.regions.indexOf(region))}, ${spaced(region.outcome)}` : ": not explored"}
          </span>
        )}
      </div>
    </div>
  );
}
