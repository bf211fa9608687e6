/** Cuts the ranges of a size map into cells that a screen can show. */

import type { Region, SizeMap } from "../model/types";
import { truth } from "../shapes/evaluate";
import { chain, type Scalar, type Values } from "../shapes/expr";

export interface Axis {
  name: string;
  /** The value that each cell stands for, rising. */
  values: number[];
  /** For a list, what the numbers stand for, which may be floats or flags. */
  listed?: readonly Scalar[];
  /** False if the range has more values than cells, so that some lie between the cells. */
  whole: boolean;
}

/** At most about `most` values of a range. Those in `keep` are among them, so that no small region is lost. */
export function axisOf(
  name: string,
  [start, stop, step]: readonly [number, number, number],
  most: number,
  keep: number[],
): Axis {
  const count = Math.max(0, Math.ceil((stop - start) / step));
  const cells = Math.min(count, most);
  const spread = Array.from({ length: cells }, (_, cell) =>
    cells > 1 ? Math.round((cell * (count - 1)) / (cells - 1)) : 0,
  );
  const inRange = keep
    .map((value) => (value - start) / step)
    .filter((at) => Number.isInteger(at) && at >= 0 && at < count);
  const values = [...new Set([...spread, ...inRange])].map((at) => start + at * step).sort((a, b) => a - b);
  return { name, values, whole: values.length === count };
}

/** One size of a map, as cells. */
export function sideOf(map: SizeMap, name: string, most: number, keep = examplesOf(map, name)): Axis {
  const listed = map.listed.get(name);
  if (listed) return { name, listed, values: listed.map(Number), whole: true };
  return axisOf(name, map.ranges.get(name) ?? [0, 0, 1], most, keep);
}

export function valueAt({ values, listed }: Axis, cell: number): Scalar {
  return listed ? (listed[cell] ?? null) : BigInt(values[cell] ?? 0);
}

/** Whether a size's value is among those of the map. */
export function covers(map: SizeMap, name: string, value: Scalar | undefined): boolean {
  const [start, stop] = map.ranges.get(name) ?? [0, 0];
  return map.listed.get(name)?.includes(value ?? null) ?? (Number(value) >= start && Number(value) < stop);
}

function examplesOf(map: SizeMap, name: string): number[] {
  return map.regions.map((region) => Number(region.example.get(name) ?? NaN));
}

/** The region that holds a point; undefined where none has been found yet. */
export function regionAt(map: SizeMap, point: [string, Scalar][], rest: Values): Region | undefined {
  const values = chain(new Map(point), rest);
  return map.regions.find((region) => truth(region.expr, values));
}

/** A, B, …, Z, AA, AB: a region's name in the map and in its table. */
export function letter(index: number): string {
  return (index >= 26 ? letter(Math.floor(index / 26) - 1) : "") + String.fromCharCode(65 + (index % 26));
}
