/** Follows a file of calls, and shows where torch would compile and how to warm it up. */

import { useState } from "preact/hooks";
import type { Call } from "../model/types";
import { assignments, duration, plural, spaced } from "../model/words";
import { useStore } from "../state/store";
import { CopyButton } from "./applying";
import { Badge, Fold, Prose, toneOf, useLimit } from "./bits";
import { CodeBlock } from "./highlight";
import { JobButton, JobProgress } from "./job";

const count = (value: number) => value.toLocaleString("en-US");

export function ForecastForm({ base }: { base: Call }) {
  const [path, setPath] = useState("");
  return (
    <>
      <div class="cd-bar cd-wrap">
        <input
          type="text"
          class="cd-path"
          aria-label="Traffic file"
          placeholder="A CSV or JSON file of calls"
          value={path}
          onInput={(event) => setPath(event.currentTarget.value)}
        />
        <JobButton request={path.trim() ? { job: "forecast", path: path.trim(), function: base.function } : undefined}>
          Forecast
        </JobButton>
      </div>
      <JobProgress kind="forecast" />
    </>
  );
}

export function ForecastResult() {
  const store = useStore();
  const { forecast } = store.results.value;
  const [limit, more] = useLimit(forecast?.compiles.length ?? 0, 8);
  if (!forecast) return null;
  const { compiles, eager_at, failures, warmup, warmup_code, buckets } = forecast;
  const [made, seconds] = (["compiles", "seconds"] as const).map((key) => compiles.reduce((a, b) => a + b[key], 0));
  const start = forecast.mode === "fresh" ? "from an empty cache" : "after the recorded calls";
  const code = warmup_code ?? warmup.map((sizes) => `# ${assignments(sizes)}`).join("\n");
  return (
    <section class="cd-fix" aria-label="Forecast">
      <div class="cd-bar cd-wrap">
        <Badge tone={forecast.verified ? "good" : "warn"}>{forecast.verified ? "verified" : "not verified"}</Badge>
        <b>
          {plural(forecast.rows, "call")}, {start}: {plural(made ?? 0, "compile")} in {duration(seconds ?? 0)}
        </b>
        <span class="cd-muted">A map shows these calls as dots.</span>
      </div>
      {compiles.slice(0, limit).map(({ row, sizes, cause }) => (
        <p key={row}>
          Row {count(row)} compiles at{" "}
          <button type="button" class="cd-link cd-mono" onClick={() => store.goTo(forecast.function, sizes)}>
            {assignments(sizes)}
          </button>{" "}
          <span class="cd-muted">{cause}</span>
        </p>
      ))}
      {more}
      {eager_at[0] !== undefined && (
        <p>
          <Badge tone="warn">eager</Badge> {plural(eager_at.length, "call")} that no compile fits, from row{" "}
          {count(eager_at[0])} on
        </p>
      )}
      {failures.map(({ outcome, rows, message }, index) => (
        <p key={index}>
          <Badge tone={toneOf(outcome)}>{spaced(outcome)}</Badge> {plural(rows.length, "call")}, from row{" "}
          {count(rows[0] ?? 0)} on: <Prose text={message} />
        </p>
      ))}
      {warmup.length > 0 && (
        <>
          <div class="cd-bar">
            <b>Warm up with {plural(warmup.length, "call")}</b>
            <span class="cd-spacer" />
            <CopyButton text={code} label="Copy" />
          </div>
          <CodeBlock text={code} language="python" />
        </>
      )}
      {buckets.length > 0 && (
        <Fold title="Sizes to pad to, for static shapes or CUDA graphs">
          {buckets.map((each) => (
            <p key={each.compiles}>
              {plural(each.compiles, "compile")}, {Math.round(100 * each.wasted)}% wasted:{" "}
              <code>{[...each.sizes].map(([name, ends]) => `${name} to ${ends.join(", ")}`).join("; ")}</code>
            </p>
          ))}
        </Fold>
      )}
      {forecast.message && (
        <p class="cd-muted cd-message">
          <Prose text={forecast.message} />
        </p>
      )}
    </section>
  );
}
