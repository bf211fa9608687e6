/** What the guards predict at the chosen sizes, where that changes, and what a real compile finds. */

import { useEffect, useState } from "preact/hooks";
import type { Outcome } from "../model/types";
import { assignments, duration, spaced } from "../model/words";
import { writeScalars } from "../shapes/expr";
import { useStore } from "../state/store";
import { type Flip, nearestFlip } from "../whatif/flips";
import type { Match } from "../whatif/matching";
import { followers, type Point, pointAt, sameValues, sizeNames } from "../whatif/sizes";
import { Badge, Choice, classes, Icon, Prose, SourceLine, toneOf, Truth } from "./bits";
import { Title } from "./diagnosis";
import { JobButton, JobProgress } from "./job";

const MAX_FAILED = 3;
const MAX_FLIP_SIZES = 16;
const SETTLE_MS = 120;
const WORDS = { reuse: "reuses", recompile: "recompiles", eager: "runs eagerly", error: "fails", unknown: "unknown" };
const MODES = [
  ["replay", "after the recorded calls"],
  ["fresh", "as the first call"],
  ["static", "with static sizes"],
] as const;
const OUTCOMES = new Map(
  Object.entries({
    ok: "compiles and runs",
    error: "fails",
    crash: "crashes",
    wrong_result: "gives a wrong result",
    timeout: "ran out of time",
    invalid: "invalid in eager mode too",
    unknown: "no answer",
  }),
);

function FailedGuards({ match }: { match: Match }) {
  const store = useStore();
  const { compile, failed } = match;
  const show = (guard?: number) => store.pick({ compile: compile.id, guard, view: "guards" });
  return (
    <div class="cd-failed">
      <Truth holds={false} />
      {failed.slice(0, MAX_FAILED).map((index) => (
        <button key={index} type="button" class="cd-chip cd-mono" onClick={() => show(index)}>
          {compile.guards[index]?.text}
        </button>
      ))}
      {failed.length > MAX_FAILED && (
        <button type="button" class="cd-link" onClick={() => show()}>
          {failed.length - MAX_FAILED} more
        </button>
      )}
    </div>
  );
}

/** Searches once typing has paused, one size and direction to a task, so that it never delays a keystroke for long. */
function useFlips(point: Point): { flips: [string, Flip][]; stale: boolean } {
  const { run } = useStore();
  const [found, setFound] = useState<{ point?: Point; flips: [string, Flip][] }>({ flips: [] });
  useEffect(() => {
    const names = sizeNames(point.base)
      .filter((name) => !followers(point).has(name))
      .slice(0, MAX_FLIP_SIZES);
    const searches = names.flatMap((name) => [[name, -1n] as const, [name, 1n] as const]);
    const flips: [string, Flip][] = [];
    const advance = () => {
      const search = searches.shift();
      if (!search) return setFound({ point, flips });
      const flip = nearestFlip(run, point, search[0], search[1]);
      if (flip) flips.push([search[0], flip]);
      timer = setTimeout(advance);
    };
    let timer = setTimeout(advance, SETTLE_MS);
    return () => clearTimeout(timer);
  }, [run, point]);
  return { flips: found.point?.base === point.base ? found.flips : [], stale: found.point !== point };
}

function Flips({ point }: { point: Point }) {
  const store = useStore();
  const { flips, stale } = useFlips(point);
  const names = [...new Set(flips.map(([name]) => name))];
  return (
    <div class={classes("cd-flips", stale && "cd-pending")} role="group" aria-label="Nearest changes" aria-busy={stale}>
      <span class="cd-muted">
        {names.length || stale ? "Changes at" : "No change of a single size was found that alters this."}
      </span>
      {names.map((name) => (
        <span key={name} class="cd-flip">
          <code>{name}</code>
          {flips
            .filter(([each]) => each === name)
            .map(([, { value, step }], index) => (
              <button
                key={index}
                type="button"
                class={`cd-chip cd-${toneOf(step.verdict)}`}
                title={`${name} = ${value}. ${step.message}`}
                onClick={() => store.set([[name, value]])}
              >
                <code>{String(value)}</code>
                <span>
                  → {WORDS[step.verdict]} {step.verdict === "reuse" && step.match?.compile.id}
                </span>
              </button>
            ))}
        </span>
      ))}
    </div>
  );
}

export function ProbeResult({ outcome }: { outcome: Outcome }) {
  const tooLarge = outcome.outcome === "crash" && outcome.depth === "eager";
  const tone = tooLarge ? "plain" : toneOf(outcome.outcome);
  const words = tooLarge ? "too large to try" : (OUTCOMES.get(outcome.outcome) ?? spaced(outcome.outcome));
  const [finding] = outcome.findings;
  const mode = MODES.find(([name]) => name === outcome.mode)?.[1] ?? outcome.mode;
  const facts = [
    outcome.outcome !== "ok" && outcome.same_as_recorded && "the recorded fault",
    outcome.depth && `reached ${spaced(outcome.depth)}`,
    outcome.seconds && duration(outcome.seconds),
  ];
  return (
    <div class="cd-probe" role="group" aria-label="Probe result">
      <p class={`cd-${tone}`}>
        <Icon name={tone} />
        <b>
          Probe {mode}: {words}
        </b>
        <Badge tone={outcome.verified ? "info" : "warn"}>{outcome.verified ? "verified" : "not verified"}</Badge>
        {outcome.values.size > 0 && <code>{assignments(outcome.values)}</code>}
        <span class="cd-muted">{facts.filter(Boolean).join(" · ")}</span>
      </p>
      {finding && !outcome.same_as_recorded && (
        <>
          <p>
            <Title finding={finding} />
          </p>
          {finding.source && <SourceLine source={finding.source} />}
        </>
      )}
      {outcome.message && !(outcome.verified && outcome.same_as_recorded) && (
        <p class="cd-muted cd-message">
          <Prose text={outcome.message} />
        </p>
      )}
    </div>
  );
}

/** The probes that were made at exactly this point, the latest of each mode. */
function Probes({ point }: { point: Point }) {
  const { results, job } = useStore();
  const here = [...results.value.probes, job.value?.outcome ?? []]
    .flat()
    .filter((probe) => (probe.function ?? point.base.function) === point.base.function)
    .filter((probe) => sameValues(pointAt(point.base, probe.sizes).values, point.values));
  const latest = new Map(here.map((probe) => [probe.mode, probe]));
  return (
    <div aria-live="polite">
      {[...latest].map(([mode, probe]) => (
        <ProbeResult key={mode} outcome={probe} />
      ))}
    </div>
  );
}

export function Verdict() {
  const store = useStore();
  const [mode, setMode] = useState<string>("replay");
  const [point, step] = [store.point.value, store.prediction.value];
  const message = step?.message ?? "Unknown: this recording holds no call, so it has no sizes to change.";
  const [, word = "", rest = message] = /^(Runs eagerly|\w+)(.*)$/s.exec(message) ?? [];
  const tone = toneOf(step?.verdict ?? "unknown");
  const request = point && { sizes: writeScalars(point.named), mode, function: point.base.function };
  const isExport = store.run.compileById.get(point?.base.compile ?? "")?.backend === "export";
  return (
    <div class="cd-outlook">
      <div class={`cd-verdict cd-${tone}`}>
        <Icon name={tone} />
        <p role="status">
          <b>{word}</b>
          {rest} {tone !== "plain" && <span class="cd-muted">(predicted)</span>}
        </p>
        {request && store.host.kernel && !isExport && (
          <span class="cd-bar">
            <JobButton request={{ job: "probe", ...request }}>Probe</JobButton>
            {!store.whyNoProbes.value && (
              <Choice<string> label="Probe mode" value={mode} options={MODES} onChange={setMode} />
            )}
          </span>
        )}
      </div>
      {step?.match && step.match.failed.length > 0 && <FailedGuards match={step.match} />}
      {point && <Flips point={point} />}
      {point && store.host.kernel && store.whyNoProbes.value && store.job.value?.state !== "failed" && (
        <p class="cd-muted">
          <Prose text={store.whyNoProbes.value} />
        </p>
      )}
      <JobProgress kind="probe" />
      {point && <Probes point={point} />}
    </div>
  );
}
