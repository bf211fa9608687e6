/** Turns a scene into DOT, and Graphviz's answer into coordinates. Only numbers go to Graphviz, never the user's text. */

import { clip, plural } from "../model/words";
import { isSymbolic, opLabel, shapeText } from "./describe";
import { type Group, isGroup, type Item, type Scene } from "./fold";

/** The advance of the drawing's monospaced type at 11 pixels. */
export const CHAR = 6.65;
export const LINE = 15;
export const PADDING = 9;
const MAX_CHARS = 42;

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Label {
  title: string;
  detail: string;
  /** Whether a line is kept for the shape at the chosen sizes. */
  live: boolean;
  chips: string[];
  chars: number;
}

export interface Layout {
  scene: Scene;
  width: number;
  height: number;
  boxes: (Rect & { item: Item; label: Label })[];
  frames: (Rect & { group: Group })[];
  edges: { from: Item; to: Item; path: string }[];
}

function labelOf(scene: Scene, item: Item): Label {
  const all = scene.chips.get(item) ?? [];
  const chips = all.slice(0, all.length > 3 ? 2 : 3).map((text) => clip(text, 18));
  if (all.length > chips.length) chips.push(`+${all.length - chips.length}`);
  const [title, detail] = isGroup(item)
    ? [`▸ ${item.label}`, plural(item.nodes.length, "node")]
    : [opLabel(item), shapeText(item)];
  const live = !isGroup(item) && isSymbolic(item);
  const chipChars = chips.reduce((sum, text) => sum + text.length + 2, 0);
  const chars = Math.max(Math.min(MAX_CHARS, Math.max(title.length + 1, detail.length, 8)), chipChars);
  return { title: clip(title, chars), detail: clip(detail, chars), live, chips, chars };
}

function sizeOf(label: Label): [number, number] {
  const lines = 1 + Number(label.detail !== "") + Number(label.live);
  return [label.chars * CHAR + 2 * PADDING, lines * LINE + (label.chips.length ? LINE + 4 : 0) + 11];
}

export function toDot(scene: Scene): string {
  const index = new Map(scene.boxes.map((box, position) => [box, position]));
  const groups = [...scene.nesting.keys()];
  const body = (key: Group | null): string[] =>
    (scene.nesting.get(key) ?? []).map((item) => {
      if (isGroup(item) && scene.nesting.has(item)) {
        // An empty table reserves the room for the heading, whatever fonts Graphviz knows.
        const width = Math.ceil((Math.min(item.label.length, MAX_CHARS) + 3) * CHAR);
        const room = `<<table border="0" fixedsize="true" width="${width}" height="14"><tr><td></td></tr></table>>`;
        return `subgraph cluster${groups.indexOf(item)}{label=${room};${body(item).join("")}}`;
      }
      const [width, height] = sizeOf(labelOf(scene, item));
      return `n${index.get(item)}[width=${width / 72},height=${height / 72}];`;
    });
  return [
    "digraph{ranksep=0.32;nodesep=0.25;labeljust=l;newrank=true;nslimit=8;mclimit=0.5;",
    'node[shape=box,fixedsize=true,label=""];edge[arrowsize=0.55];',
    ...body(null),
    ...scene.edges.map(([from, to]) => `n${from}->n${to};`),
    "}",
  ].join("\n");
}

interface Answer {
  bb: string;
  objects?: { _gvid: number; name: string; bb?: string; pos?: string }[];
  edges?: { tail: number; head: number; pos?: string }[];
}

export function readLayout(scene: Scene, json: string): Layout {
  const answer = JSON.parse(json) as Answer;
  const numbers = (text: string) => text.split(",").map(Number) as [number, number, number, number];
  const [, , width, height] = numbers(answer.bb);
  const layout: Layout = { scene, width, height, boxes: [], frames: [], edges: [] };
  const groups = [...scene.nesting.keys()];
  const items = new Map<number, Item>();
  for (const { _gvid, name, bb, pos } of answer.objects ?? []) {
    const position = Number(name.replace(/\D/g, ""));
    if (bb) {
      const [left, bottom, right, top] = numbers(bb);
      const group = groups[position] as Group;
      layout.frames.push({ group, x: left, y: height - top, width: right - left, height: top - bottom });
    } else if (pos) {
      const item = scene.boxes[position] as Item;
      const label = labelOf(scene, item);
      const [[x, y], [w, h]] = [numbers(pos), sizeOf(label)];
      items.set(_gvid, item);
      layout.boxes.push({ item, label, x: x - w / 2, y: height - y - h / 2, width: w, height: h });
    }
  }
  const flip = (point: string) => point.replace(/,(.*)/, (_, y) => `,${(height - Number(y)).toFixed(1)}`);
  for (const { tail, head, pos } of answer.edges ?? []) {
    const [tip, start, ...controls] = (pos ?? "").replace(/^e,/, "").split(" ").map(flip);
    const [from, to] = [items.get(tail), items.get(head)];
    if (from && to && start) layout.edges.push({ from, to, path: `M${start}C${controls.join(" ")}L${tip}` });
  }
  layout.boxes.sort((a, b) => a.y + a.height / 2 - (b.y + b.height / 2) || a.x - b.x);
  return layout;
}
