/** Explores ranges of sizes, and shows the regions as they are found. */

import { useState } from "preact/hooks";
import type { Call, SizeMap } from "../model/types";
import { assignments, plural, spaced } from "../model/words";
import { truth, valueOrNull } from "../shapes/evaluate";
import { chain, type Scalar, writeScalar, writeScalars } from "../shapes/expr";
import { show, showValue } from "../shapes/printing";
import { isActive, type Request, useStore } from "../state/store";
import { covers, letter } from "../whatif/cells";
import { followers, readSize, sizeNames } from "../whatif/sizes";
import { Badge, Choice, Lacking, Prose, toneOf, useLimit } from "./bits";
import { ForecastForm, ForecastResult } from "./forecast";
import { JobButton, JobProgress, WhyNoProbes } from "./job";
import { Plot, regionClass } from "./plot";

const SERVED = new Map(Object.entries({ recompile: "a new one", eager: "none" }));

interface Range {
  name: string;
  from: string;
  to: string;
}

function rangesText(map: SizeMap): string {
  const text = ([name, [start, stop, step]]: [string, number[]]) =>
    map.listed.has(name)
      ? `${name} ${map.listed.get(name)?.map(showValue).join(", ")}`
      : `${name} ${start}..${Number(stop) - Math.sign(Number(step))}${step === 1 ? "" : ` by ${step}`}`;
  return [...map.ranges].map(text).join(", ");
}

/** The values that a user has listed, such as `3, 5, 9`; undefined if one is not of the recorded kind. */
function readList(name: string, text: string, recorded: Scalar | undefined): Scalar[] | undefined {
  const flag = (word: string) => ({ true: true, false: false })[word.toLowerCase()] ?? word;
  const words = text.split(/[\s,]+/).filter(Boolean);
  const values = words.map((word) => (typeof recorded === "boolean" ? flag(word) : readSize(name, word, recorded)));
  return values.length && values.every((each) => typeof each !== "string") ? values : undefined;
}

function RangeForm({ base }: { base: Call }) {
  const store = useStore();
  const [recorded, tied] = [store.recorded.value, store.point.value && followers(store.point.value)];
  const state = [...recorded.keys()].filter((name) => !base.values.has(name) && !name.endsWith(".training"));
  const names = [...sizeNames(base).filter((name) => !tied?.has(name)), ...state];
  const around = (name: string): Range => {
    const value = recorded.get(name);
    if (typeof value === "boolean") return { name, from: "False, True", to: "" };
    if (typeof value === "number") return { name, from: [value / 2, value, value * 2].join(", "), to: "" };
    const most = store.run.calls.reduce((a, call) => Math.max(a, Number(call.values.get(name) ?? value ?? 0)), 4);
    const asked = store.results.value.forecast?.traffic.map(({ sizes }) => Number(sizes.get(name) ?? 0)) ?? [];
    return { name, from: "1", to: name ? String(Math.max(2 * most, ...asked)) : "" };
  };
  const blamed = [...(store.focus.peek().finding?.sizes.keys() ?? [])].find((name) => names.includes(name));
  const [ranges, setRanges] = useState([around(blamed ?? names[0] ?? ""), around("")]);
  const used = ranges.filter((range) => range.name);
  const whole = (text: string) => text.trim() !== "" && Number.isSafeInteger(Number(text));
  const isList = ({ name, from }: Range) => typeof recorded.get(name) !== "bigint" || from.includes(",");
  const listOf = ({ name, from }: Range) => readList(name, from, recorded.get(name));
  const bad = used.find((range) =>
    isList(range) ? !listOf(range) : !whole(range.from) || !whole(range.to) || Number(range.from) > Number(range.to),
  );
  const spans = used.filter((range) => !isList(range));
  const request: Request = {
    job: "explore",
    function: base.function,
    sizes: writeScalars(store.settings.value),
    ranges: Object.fromEntries(spans.map(({ name, from, to }) => [name, [Number(from), Number(to) + 1, 1]])),
    lists: Object.fromEntries(used.filter(isList).map((range) => [range.name, listOf(range)?.map(writeScalar) ?? []])),
  };
  const fields = (range: Range, index: number) => {
    const change = (next: Range) => setRanges(ranges.with(index, next));
    const which = index ? "Second" : "First";
    const options = names.map((name) => [name, name, name === ranges[1 - index]?.name] as const);
    const end = (key: "from" | "to") => (
      <input
        type="text"
        class={isList(range) ? undefined : "cd-short"}
        title={key === "from" ? "The first value, or a list such as 3, 5, 9" : undefined}
        aria-label={`${which} range ${key}`}
        aria-invalid={range === bad}
        value={range[key]}
        onInput={(event) => change({ ...range, [key]: event.currentTarget.value })}
      />
    );
    return (
      <span key={index} class="cd-bar">
        {index > 0 && "×"}
        <Choice
          label={`${which} size`}
          value={range.name}
          options={index ? [["", "no second size"], ...options] : options}
          onChange={(name) => change(around(name))}
        />
        {range.name && [end("from"), ...(isList(range) ? [] : ["to", end("to")])]}
      </span>
    );
  };
  if (!names.length) return <p>{base.function} has no size to explore.</p>;
  return (
    <div class="cd-bar cd-wrap">
      {ranges.slice(0, names.length).map(fields)}
      <JobButton request={bad && !isActive(store.job.value) ? undefined : request}>Explore</JobButton>
      {bad && (
        <span role="alert">
          The range of {bad.name} needs{" "}
          {isList(bad) ? "values like the recorded one" : "two whole numbers, the smaller first"}.
        </span>
      )}
    </div>
  );
}

function Regions({ map, onPoint }: { map: SizeMap; onPoint(point: Iterable<[string, Scalar]>): void }) {
  const { point, recorded } = useStore();
  const values = chain(point.value?.values ?? new Map(), recorded.value);
  const [limit, more] = useLimit(map.regions.length, 12);
  const inside = [...map.ranges.keys()].every((name) => covers(map, name, values.get(name)));
  return (
    <>
      <table class="cd-table">
        <thead>
          <tr>
            <th colSpan={2}>Region</th>
            <th>Outcome</th>
            <th>Compile</th>
            <th class="cd-number">Points</th>
            <th class="cd-number">Run</th>
          </tr>
        </thead>
        <tbody>
          {map.regions.slice(0, limit).map((region, index) => (
            <tr key={index} class={inside && truth(region.expr, values) ? "cd-lit" : undefined}>
              <td class="cd-swatch">
                <span class={regionClass(map, region)}>{letter(index)}</span>
              </td>
              <td>
                <button
                  type="button"
                  class="cd-link cd-mono"
                  title="Set the sizes to its example"
                  onClick={() => onPoint(region.example)}
                >
                  {region.condition}
                </button>
                {region.message && (
                  <p class="cd-muted cd-message">
                    <Prose text={region.message} />
                  </p>
                )}
              </td>
              <td>
                <Badge tone={toneOf(region.outcome)}>
                  {{ unknown: "not explored", invalid: "invalid input" }[region.outcome as string] ??
                    spaced(region.outcome)}
                </Badge>
              </td>
              <td class="cd-nowrap">{region.compile ?? SERVED.get(region.verdict ?? "") ?? "–"}</td>
              <td class="cd-number">{region.count.toLocaleString("en-US")}</td>
              <td class="cd-number">{region.tried.toLocaleString("en-US")}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </>
  );
}

export function MapView() {
  const store = useStore();
  const { maps } = store.results.value;
  const [older, setOlder] = useState<number>();
  const job = store.job.value;
  const running = job?.kind === "explore" && isActive(job);
  const own = job?.kind === "explore" ? job.map : undefined;
  const map = running ? own : (maps[older ?? -1] ?? own ?? maps.at(-1));
  const base = store.base.value;
  const { kernel } = store.host;
  if (!base && !map) return <Lacking>The recording holds no call, so it has no sizes to explore.</Lacking>;
  // A point of the map is a whole call, so any other setting has to go.
  const onPoint = (point: Iterable<[string, Scalar]>) => {
    const own = new Map(
      [...point].flatMap(([name, value]) =>
        [name, ...(map?.tied.get(name) ?? [])].map((each) => [each, value] as const),
      ),
    );
    const along = [...(map?.follows ?? [])].map(([name, formula]) => [name, valueOrNull(formula, own)] as const);
    store.goTo(map?.function, new Map([...(map?.fixed ?? []), ...own, ...along]));
  };
  return (
    <div class="cd-page">
      {kernel && base && <RangeForm key={base.function} base={base} />}
      <JobProgress kind="explore" />
      {!map && !running && (
        <p class="cd-muted">
          {kernel
            ? "Splits the ranges into regions by their guards, and really compiles and runs some points of each."
            : "No range was explored before this recording was saved."}
        </p>
      )}
      {!map && <WhyNoProbes />}
      {map && map.ranges.size > 0 && (
        <>
          {map.message && job?.state !== "cancelled" && !running && (
            <p>
              <Prose text={map.message} />
            </p>
          )}
          <Plot map={map} onPoint={onPoint} />
          {map.regions.length > 0 && <Regions map={map} onPoint={onPoint} />}
          <div class="cd-bar">
            <span class="cd-muted">
              {map.fixed.size > 0 && `At ${assignments(map.fixed)}. `}
              {[...map.follows].slice(0, 3).map(([name, formula]) => `With ${name} = ${show(formula)}. `)}
              {plural(map.probes, "compile")}
              {map.complete || running ? ". " : "; stopped before the end. "}
              An outcome holds for the points that were run; guards prove only which compile serves the others.
            </span>
            <span class="cd-spacer" />
            {maps.length > 1 && !running && (
              <Choice
                label="Map"
                value={older ?? maps.length - 1}
                options={maps.map((each, index) => [index, rangesText(each)] as const)}
                onChange={(index) => setOlder(index === maps.length - 1 ? undefined : index)}
              />
            )}
          </div>
        </>
      )}
      {kernel && base && <ForecastForm base={base} />}
      <ForecastResult />
    </div>
  );
}
