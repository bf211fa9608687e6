/** Where the time goes: in the compiles, and in one call by line, by kernel and by size. */

import { useState } from "preact/hooks";
import type { Call, KernelTime, LineTime, Profile } from "../model/types";
import { duration, place, plural } from "../model/words";
import { writeScalars } from "../shapes/expr";
import { isActive, useStore } from "../state/store";
import { followers, pointAt, sameValues, sizeNames } from "../whatif/sizes";
import { Badge, Choice, classes, Fold, Prose, SourceLink, useCompiles, useLimit } from "./bits";
import { JobButton, JobProgress, WhyNoProbes } from "./job";
import { COLOURS, timeByStage, totalTime } from "./overview";
import { SpeedChart } from "./speed";

const FACTORS = [1 / 16, 1 / 4, 1, 4, 16];
const percent = (share: number) => `${100 * share}%`;

/** The compiles end to end, each divided by stage. */
function Timeline() {
  const store = useStore();
  const compiles = useCompiles().filter((each) => totalTime(each) > 0);
  const stages = timeByStage(compiles);
  const whole = compiles.reduce((sum, each) => sum + totalTime(each), 0);
  const colour = (name: string) => `cd-colour-${stages.findIndex(([each]) => each === name) % COLOURS}`;
  if (!whole) return <p class="cd-muted">The recording has no compile times.</p>;
  return (
    <section aria-label="Timeline">
      <div class="cd-bar cd-wrap">
        <h4>Compiling: {duration(whole)}</h4>
        {stages.map(([name, seconds]) => (
          <span key={name} class="cd-legend">
            <i class={colour(name)} /> {name} {duration(seconds)}
          </span>
        ))}
      </div>
      <div class="cd-timeline">
        {compiles.map((compile) => (
          <button
            key={compile.id}
            type="button"
            style={{ width: percent(totalTime(compile) / whole) }}
            title={`${compile.function} ${compile.id}: ${duration(totalTime(compile))}`}
            aria-pressed={compile === store.focus.value.compile}
            onClick={() => store.pickCompile(compile)}
          >
            <span>
              {timeByStage([compile]).map(([name, seconds]) => (
                <i key={name} class={colour(name)} style={{ width: percent(seconds / totalTime(compile)) }} />
              ))}
            </span>
            <span class="cd-ellipsis">{compile.id}</span>
          </button>
        ))}
      </div>
    </section>
  );
}

function Bar({ seconds, backward = 0, most }: { seconds: number; backward?: number; most: number }) {
  return (
    <td class="cd-time-bar" title={backward ? `${duration(backward)} of it backward` : undefined}>
      <i style={{ width: percent((seconds - backward) / most) }} />
      <i class="cd-backward" style={{ width: percent(backward / most) }} />
    </td>
  );
}

function LineRows({ lines, kernels }: { lines: LineTime[]; kernels: KernelTime[] }) {
  const store = useStore();
  const [limit, more] = useLimit(lines.length, 12);
  const lit = store.trail.value.sources;
  const pick = ({ file, line }: LineTime["source"]) => {
    const owner = kernels.find((each) => each.sources.some((own) => own.file === file && own.line === line));
    store.pick({ compile: owner?.compile, file, line });
  };
  return (
    <>
      <table class="cd-table cd-times" aria-label="Time by line">
        <tbody>
          {lines.slice(0, limit).map(({ source, seconds, backward_seconds, estimated }) => (
            <tr
              key={`${source.file} ${source.line}`}
              class={classes(lit.some((each) => each.file === source.file && each.line === source.line) && "cd-lit")}
            >
              <td
                class="cd-number"
                title={estimated ? "Partly a share of a fused kernel, which is an estimate" : undefined}
              >
                {estimated && "~"}
                {duration(seconds)}
              </td>
              <Bar seconds={seconds} backward={backward_seconds} most={lines[0]?.seconds ?? 1} />
              <td>
                <button type="button" class="cd-link cd-mono cd-ellipsis" onClick={() => pick(source)}>
                  {source.text ?? place(source)}
                </button>
              </td>
              <td class="cd-ellipsis">
                <SourceLink source={source} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </>
  );
}

function KernelRows({ kernels }: { kernels: KernelTime[] }) {
  const [limit, more] = useLimit(kernels.length, 12);
  return (
    <Fold title={`Kernels, guards and wrappers: ${plural(kernels.length, "row")}`}>
      <table class="cd-table cd-times" aria-label="Time by kernel">
        <tbody>
          {kernels.slice(0, limit).map(({ name, seconds, backward, sources }, index) => (
            <tr key={index}>
              <td class="cd-number">{duration(seconds)}</td>
              <Bar seconds={seconds} backward={backward ? seconds : 0} most={kernels[0]?.seconds ?? 1} />
              <td class="cd-mono cd-ellipsis" title={name}>
                {backward && "backward "}
                {name}
              </td>
              <td class="cd-muted">{sources.map(place).join(", ")}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </Fold>
  );
}

function Result({ profile }: { profile: Profile }) {
  const { eager_seconds: eager, compiled_seconds: compiled, verdict, repaid_after } = profile;
  const spread = (side: "eager" | "compiled") => duration((profile[`${side}_spread`] ?? 0) / 2);
  return (
    <section aria-label="Profile">
      {eager && compiled && (
        <p>
          <Badge tone={({ faster: "good", slower: "warn" } as const)[verdict as string] ?? "plain"}>
            {{
              faster: `${(eager / compiled).toFixed(2)}x as fast`,
              slower: `${(compiled / eager).toFixed(2)}x as long`,
            }[verdict as string] ?? "no measurable difference"}
          </Badge>{" "}
          Compiled {duration(compiled)} ± {spread("compiled")}, eager {duration(eager)} ± {spread("eager")}
          {profile.backward && ", with backward (hatched)"}.
          {repaid_after !== undefined && ` The compile is repaid after ${plural(repaid_after, "call")}.`}
        </p>
      )}
      {profile.message && (
        <p class="cd-message">
          <Prose text={profile.message} />
        </p>
      )}
      <LineRows lines={profile.lines} kernels={profile.kernels} />
      {profile.kernels.length > 0 && <KernelRows kernels={profile.kernels} />}
    </section>
  );
}

function Profiles({ base }: { base: Call }) {
  const store = useStore();
  const point = store.point.value;
  const tied = point && followers(point);
  const names = sizeNames(base).filter((name) => typeof base.values.get(name) === "bigint" && !tied?.has(name));
  const profiles = store.results.value.profiles.filter((each) => each.function === base.function);
  const [name, setName] = useState(names.find((each) => profiles.at(-1)?.sizes.has(each)) ?? names[0] ?? "");
  const [typed, setTyped] = useState<string>();
  const [started, setStarted] = useState<"one" | "range">();
  const usual = FACTORS.map((factor) => Math.max(1, Math.round(factor * Number(base.values.get(name)))));
  const text = typed ?? [...new Set(usual)].join(", ");
  const words = text.split(/[\s,]+/).filter(Boolean);
  const request = (own: typeof started, points: Record<string, bigint>[] | false) =>
    points && (!isActive(store.job.value) || started === own)
      ? {
          job: "profile" as const,
          function: base.function,
          sizes: writeScalars(store.settings.value),
          points: points.map((each) => writeScalars(new Map(Object.entries(each)))),
        }
      : undefined;
  const range =
    words.length > 0 &&
    words.every((word) => /^\d{1,15}$/.test(word)) &&
    words.map((word) => ({ [name]: BigInt(word) }));
  const here = profiles.findLast((each) => point && sameValues(pointAt(base, each.sizes).values, point.values));
  return (
    <>
      {store.host.kernel && (
        <div class="cd-bar cd-wrap">
          <JobButton request={request("one", [{}])} onStart={() => setStarted("one")}>
            Profile
          </JobButton>
          <span class="cd-spacer" />
          {names.length > 0 && (
            <>
              <Choice
                label="Size to vary"
                value={name}
                options={names.map((each) => [each, each] as const)}
                onChange={(next) => (setName(next), setTyped(undefined))}
              />
              <input
                type="text"
                aria-label="Values to time"
                aria-invalid={!range}
                value={text}
                onInput={(event) => setTyped(event.currentTarget.value)}
              />
              <JobButton request={request("range", range)} onStart={() => setStarted("range")}>
                Time these
              </JobButton>
            </>
          )}
        </div>
      )}
      <JobProgress kind="profile" />
      <SpeedChart profiles={profiles} name={name} />
      {here ? <Result profile={here} /> : <p class="cd-muted">No call has been timed at these sizes.</p>}
      {!profiles.length && <WhyNoProbes />}
    </>
  );
}

export function TimeView() {
  const base = useStore().base.value;
  return (
    <div class="cd-page">
      <Timeline />
      {base && <Profiles key={base.function} base={base} />}
    </div>
  );
}
