/** The findings, root causes first, and a timeline of the calls and their compiles. */

import { useState } from "preact/hooks";
import { groupBy } from "../memo";
import { hasOutlook, isAtEase } from "../model/outcome";
import type { Call, Compile, Run } from "../model/types";
import { assignments, callsMade, duration, place, plural, signature, spaced } from "../model/words";
import { showValue } from "../shapes/printing";
import { rankOf, type View } from "../state/selection";
import { useStore } from "../state/store";
import { closestEarlier } from "../whatif/frame";
import { lastCall, settingsFor } from "../whatif/sizes";
import {
  Badge,
  Fold,
  Icon,
  Prose,
  SourceLine,
  SourceLink,
  Toggle,
  toneOf,
  toneOfFinding,
  useCompiles,
  useLimit,
} from "./bits";
import { Title } from "./diagnosis";

export const COLOURS = 6;
const OUTCOMES = new Map(
  Object.entries({ compile: "compiled", reuse: "reused", eager: "ran eagerly", error: "failed" }),
);

function Findings() {
  const store = useStore();
  const { findings } = store.run;
  const [limit, more] = useLimit(findings.length, 8);
  return (
    <section>
      <h4>Findings</h4>
      {findings.slice(0, limit).map((finding, index) => (
        <button
          key={index}
          type="button"
          class={`cd-line cd-${toneOfFinding(finding)}`}
          aria-current={finding === store.focus.value.finding}
          onClick={() => store.pickFinding(index)}
        >
          {finding.because !== undefined && (
            <span class="cd-muted" title="The finding above causes this one">
              ↳
            </span>
          )}
          <Icon name={toneOfFinding(finding)} />
          <span class="cd-ellipsis">
            <Title finding={finding} />
          </span>
          {finding.expected && <Badge>expected</Badge>}
          {finding.outdated && <Badge>rewritten since</Badge>}
          {finding.compiles.length > 1 && <Badge>{plural(finding.compiles.length, "compile")}</Badge>}
          <span class="cd-spacer" />
          {finding.source && <code class="cd-muted">{place(finding.source)}</code>}
          {finding.seconds !== undefined && <span class="cd-number">{duration(finding.seconds)}</span>}
        </button>
      ))}
      {more}
    </section>
  );
}

export function timeByStage(compiles: Compile[]): [string, number][] {
  const stages = compiles.flatMap((compile) => compile.stages.filter((stage) => stage.seconds));
  return [...groupBy(stages, (stage) => stage.name)].map(([name, group]) => [
    name,
    group.reduce((sum, stage) => sum + (stage.seconds ?? 0), 0),
  ]);
}

export function totalTime(compile: Compile): number {
  const staged = timeByStage([compile]).reduce((sum, [, seconds]) => sum + seconds, 0);
  return Math.max(compile.seconds ?? 0, staged);
}

interface Scale {
  stages: string[];
  longest: number;
}

function Cause({ compile }: { compile: Compile }) {
  const store = useStore();
  const closest = closestEarlier(store.run, compile);
  const [index] = closest?.failed ?? [];
  const text = closest?.compile.guards[index ?? -1]?.text ?? compile.reasons[0];
  if (!text) return null;
  const others = (closest?.failed.length ?? 1) - 1;
  return (
    <p class="cd-event cd-warn">
      <Icon name="warn" />
      <span>{index === undefined ? "recompiled:" : `recompiled: ${closest?.compile.id} needs`}</span>
      <button
        type="button"
        class="cd-link cd-mono cd-ellipsis"
        title={text}
        onClick={() => store.pick({ compile: compile.id, view: "guards" })}
      >
        {text}
      </button>
      {others > 0 && <span>and {others} more</span>}
    </p>
  );
}

function Facts({ facts }: { facts: [string, string | undefined][] }) {
  return (
    <dl class="cd-facts">
      {facts
        .filter(([, value]) => value)
        .map(([name, value]) => [
          <dt key={`${name} name`}>{name}</dt>,
          <dd key={name}>
            <code>{value}</code>
          </dd>,
        ])}
    </dl>
  );
}

function CompileDetails({ compile }: { compile: Compile }) {
  const store = useStore();
  const link = (view: View, text: string) => (
    <button type="button" class="cd-link" onClick={() => store.pick({ compile: compile.id, view })}>
      {text}
    </button>
  );
  const facts: [string, string | undefined][] = [
    ["backend", compile.backend],
    ...timeByStage([compile]).map(([name, seconds]): [string, string] => [`time in ${name}`, duration(seconds)]),
    ["collectives", compile.collectives.join(", ")],
    ["no CUDA graph", compile.cudagraphs_skipped],
    ...compile.options,
    ...[...compile.metrics].map(([name, value]): [string, string] => [name, showValue(value)]),
  ];
  return (
    <div class="cd-compile-details">
      <div class="cd-actions">
        {link("graph", "Its graphs")}
        {link("code", "Its code")}
        {link("guards", plural(compile.guards.length, "guard"))}
      </div>
      {[...compile.stack, compile.source ?? []].flat().map((source, index) => (
        <SourceLine key={index} source={source} compile={compile.id} />
      ))}
      <Facts facts={facts} />
    </div>
  );
}

function CompileRow({ compile, scale }: { compile: Compile; scale: Scale }) {
  const [open, setOpen] = useState(false);
  const times = timeByStage([compile]);
  const total = totalTime(compile);
  const spoken = times.map(([name, seconds]) => `${name} ${duration(seconds)}`).join(", ");
  return (
    <div class="cd-compile">
      <div class="cd-compile-line">
        <span class="cd-compile-name">
          <Toggle open={open} onToggle={() => setOpen(!open)}>
            <code>{compile.id}</code>
          </Toggle>
          <span class="cd-ellipsis" title={compile.function}>
            {compile.function}
          </span>
          {compile.outcome !== "ok" && (
            <Badge tone={toneOf(compile.outcome)}>
              {compile.failure?.stage ? `failed in ${compile.failure.stage}` : compile.outcome}
            </Badge>
          )}
          {compile.rank !== undefined && <Badge>rank {compile.rank}</Badge>}
          {compile.skipped && <Badge tone="warn">skipped: {spaced(compile.skipped)}</Badge>}
          {compile.cache && (
            <Badge tone={toneOf(compile.cache)} title={cacheResults(compile)}>
              cache {compile.cache}
            </Badge>
          )}
        </span>
        <span class="cd-track" role="img" aria-label={spoken || "no times by stage"}>
          <span style={{ width: `${(100 * total) / (scale.longest || 1)}%` }}>
            {times.map(([name, seconds]) => (
              <span
                key={name}
                class={`cd-colour-${scale.stages.indexOf(name) % COLOURS}`}
                style={{ width: `${(100 * seconds) / total}%` }}
                title={`${name} ${duration(seconds)}`}
              >
                {seconds / scale.longest > 0.022 * (name.length + 1) && name}
              </span>
            ))}
          </span>
        </span>
        <span class="cd-number">{total ? duration(total) : ""}</span>
      </div>
      {open && <CompileDetails compile={compile} />}
      <Cause compile={compile} />
      {compile.breaks.map((each, index) => (
        <p key={index} class="cd-event cd-info">
          <Icon name="info" />
          <span>graph break:</span>
          <span class="cd-ellipsis" title={each.explanation ?? each.reason}>
            <Prose text={each.reason} />
          </span>
          {each.source && <SourceLink source={each.source} compile={compile.id} />}
        </p>
      ))}
    </div>
  );
}

function CallRow({ call }: { call: Call }) {
  const store = useStore();
  const base = lastCall(store.run, call.function);
  const settings = base && settingsFor(base, call);
  const served = call.outcome === "reuse" && call.compile ? ` ${call.compile}` : "";
  return (
    <button
      type="button"
      class="cd-line"
      disabled={!settings}
      title={settings ? "Set the sizes to this call's" : "Its arguments differ in structure from the last call's"}
      onClick={() => settings && store.goTo(call.function, settings)}
    >
      <span class="cd-call-number">{call.rebuilt ? "Earlier" : `Call ${call.number}`}</span>
      <code class="cd-ellipsis">
        {call.function}({signature(call)})
      </code>
      {call.count > 1 && <span class="cd-muted">× {call.count.toLocaleString("en-US")}</span>}
      <span class="cd-spacer" />
      <Badge tone={toneOf(call.outcome)}>{(OUTCOMES.get(call.outcome) ?? call.outcome) + served}</Badge>
      <span class="cd-number">{call.seconds ? duration(call.seconds) : ""}</span>
    </button>
  );
}

/** Each call on one rank, followed by the compiles that it made. Those that no known call made come first. */
function events(run: Run, compiles: Compile[], rank: number | undefined): (Call | Compile)[] {
  const calls = callsMade(run).filter((call) => rank === undefined || (rankOf(run, call.function) ?? rank) === rank);
  const numbers = new Set(calls.map((call) => call.number));
  const makers = new Map(calls.filter((call) => call.rebuilt).map((call) => [call.compile, call.number]));
  const isLog = ["trace", "log"].includes(run.origin);
  // A log numbers no calls. There, a compile that stands for none goes with the one before it.
  let latest: number | undefined;
  const made = groupBy(compiles, (compile) => {
    if (isLog) return (latest = makers.get(compile.id) ?? latest);
    return numbers.has(compile.call ?? -1) ? compile.call : undefined;
  });
  return [...(made.get(undefined) ?? []), ...calls.flatMap((call) => [call, ...(made.get(call.number) ?? [])])];
}

function Timeline() {
  const { run, rank } = useStore();
  const compiles = useCompiles();
  const all = events(run, compiles, rank.value);
  const [limit, more] = useLimit(all.length, 24);
  const totals = timeByStage(compiles);
  const longest = compiles.reduce((most, compile) => Math.max(most, totalTime(compile)), 0);
  const scale = { stages: totals.map(([name]) => name), longest };
  if (!all.length) return null;
  return (
    <section>
      <div class="cd-bar">
        <h4>Timeline</h4>
        <span class="cd-spacer" />
        {totals.map(([name, seconds], index) => (
          <span key={name} class="cd-legend">
            <i class={`cd-colour-${index % COLOURS}`} />
            {name} <span class="cd-muted">{duration(seconds)}</span>
          </span>
        ))}
      </div>
      {all
        .slice(0, limit)
        .map((each, index) =>
          "id" in each ? <CompileRow key={index} compile={each} scale={scale} /> : <CallRow key={index} call={each} />,
        )}
      {more}
    </section>
  );
}

function ProbeList() {
  const store = useStore();
  const probes = store.results.value.probes.toReversed();
  const [limit, more] = useLimit(probes.length, 6);
  if (!probes.length) return null;
  return (
    <section>
      <h4>Probes</h4>
      {probes.slice(0, limit).map((probe, index) => (
        <button key={index} type="button" class="cd-line" onClick={() => store.goTo(probe.function, probe.sizes)}>
          <span class="cd-call-number">{probe.mode}</span>
          <code class="cd-ellipsis">
            {assignments(new Map([...probe.sizes].filter(([name]) => !name.includes(".stride(")))) || "recorded sizes"}
          </code>
          <span class="cd-spacer" />
          {!probe.verified && <span class="cd-muted">not verified</span>}
          <Badge tone={toneOf(probe.outcome)}>{spaced(probe.outcome)}</Badge>
          <span class="cd-number">{probe.seconds ? duration(probe.seconds) : ""}</span>
        </button>
      ))}
      {more}
    </section>
  );
}

export function Overview() {
  const { run } = useStore();
  const settings = [...run.versions, ...run.options];
  const tone = isAtEase(run) ? "good" : "warn";
  return (
    <div class="cd-page">
      {hasOutlook(run) && (
        <p class={`cd-event cd-run-outlook cd-${tone}`}>
          <Icon name={tone} />
          <span>
            <Prose text={run.outlook.message} />
          </span>
        </p>
      )}
      {run.findings.length > 1 && <Findings />}
      <Timeline />
      <ProbeList />
      {run.notes.length > 0 && (
        <section>
          <h4>What this recording lacks</h4>
          <ul class="cd-hints">
            {run.notes.map((note) => (
              <li key={note}>
                <Prose text={note} />
              </li>
            ))}
          </ul>
        </section>
      )}
      {settings.length > 0 && (
        <Fold title="Versions and options">
          <Facts facts={settings} />
        </Fold>
      )}
    </div>
  );
}

const CACHE_OWNERS: Record<string, string> = { trace: "Dynamo's profile", aot: "AOTAutograd", lowering: "Inductor" };

function cacheResults(compile: Compile): string {
  return [...compile.disk_caches].map(([stage, result]) => `${CACHE_OWNERS[stage] ?? stage}: ${result}`).join(", ");
}
