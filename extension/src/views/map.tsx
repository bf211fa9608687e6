/** Explores ranges of sizes, and shows the regions as they are found. */

import { batch } from "@preact/signals";
import { useState } from "preact/hooks";
import type { Call, SizeMap } from "../model/types";
import { assignments, plural, spaced } from "../model/words";
import { truth } from "../shapes/evaluate";
import { type Scalar, writeScalars } from "../shapes/expr";
import { isActive, type Request, useStore } from "../state/store";
import { letter } from "../whatif/cells";
import { sizeNames } from "../whatif/sizes";
import { Badge, Choice, Lacking, Prose, toneOf, useLimit } from "./bits";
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
    `${name} ${start}..${Number(stop) - Math.sign(Number(step))}${step === 1 ? "" : ` by ${step}`}`;
  return [...map.ranges].map(text).join(", ");
}

function RangeForm({ base }: { base: Call }) {
  const store = useStore();
  const names = sizeNames(base).filter((name) => typeof base.values.get(name) === "bigint");
  const around = (name: string): Range => {
    const most = store.run.calls.reduce((a, call) => Math.max(a, Number(call.values.get(name) ?? 0)), 4);
    return { name, from: "1", to: name ? String(2 * most) : "" };
  };
  const blamed = [...(store.focus.peek().finding?.sizes.keys() ?? [])].find((name) => names.includes(name));
  const [ranges, setRanges] = useState([around(blamed ?? names[0] ?? ""), around("")]);
  const used = ranges.filter((range) => range.name);
  const whole = (text: string) => text.trim() !== "" && Number.isSafeInteger(Number(text));
  const bad = used.find(({ from, to }) => !whole(from) || !whole(to) || Number(from) > Number(to));
  const request: Request = {
    job: "explore",
    function: base.function,
    sizes: writeScalars(store.settings.value),
    ranges: Object.fromEntries(used.map(({ name, from, to }) => [name, [Number(from), Number(to) + 1, 1]])),
  };
  const fields = (range: Range, index: number) => {
    const change = (next: Range) => setRanges(ranges.with(index, next));
    const which = index ? "Second" : "First";
    const options = names.map((name) => [name, name, name === ranges[1 - index]?.name] as const);
    const end = (key: "from" | "to") => (
      <input
        type="text"
        inputMode="numeric"
        class="cd-short"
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
        {range.name && [end("from"), "to", end("to")]}
      </span>
    );
  };
  if (!names.length) return <p>{base.function} has no size to explore.</p>;
  return (
    <div class="cd-bar cd-wrap">
      {ranges.slice(0, names.length).map(fields)}
      <JobButton request={bad && !isActive(store.job.value) ? undefined : request}>Explore</JobButton>
      {bad && <span role="alert">The range of {bad.name} needs two whole numbers, the smaller first.</span>}
    </div>
  );
}

function Regions({ map, onPoint }: { map: SizeMap; onPoint(point: Iterable<[string, Scalar]>): void }) {
  const values = useStore().point.value?.values ?? new Map();
  const [limit, more] = useLimit(map.regions.length, 12);
  const inside = [...map.ranges].every(([name, [start, stop]]) => values.get(name) >= start && values.get(name) < stop);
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
                  {region.outcome === "unknown" ? "not explored" : spaced(region.outcome)}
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
  const onPoint = (point: Iterable<[string, Scalar]>) =>
    batch(() => {
      store.goTo(map?.function, map?.fixed ?? new Map());
      store.set(
        [...point].flatMap(([name, value]) =>
          [name, ...(map?.tied.get(name) ?? [])].map((each) => [each, value] as const),
        ),
      );
    });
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
    </div>
  );
}
