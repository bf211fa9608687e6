/** Changes that were tried, each with its code, its patch and its cost. */

import { useState } from "preact/hooks";
import type { Fix, Totals } from "../model/types";
import { duration } from "../model/words";
import { ALL, isActive, useLook, useStore } from "../state/store";
import { Apply, CopyButton } from "./applying";
import { Badge, Fold, Prose, Segments, SourceLink } from "./bits";
import { CodeBlock } from "./highlight";
import { JobButton, JobProgress, WhyNoProbes } from "./job";

const FORMS = [
  ["code", "Code"],
  ["patch", "Patch"],
] as const;

const TOTALS: [string, (totals: Totals) => string][] = [
  ["Compiles", ({ compiles }) => compiles.toLocaleString("en-US")],
  ["Graph breaks", ({ graph_breaks }) => graph_breaks.toLocaleString("en-US")],
  ["Compile time", ({ seconds }) => duration(seconds)],
  ["Operations compiled", ({ operations }) => operations.toLocaleString("en-US")],
  [
    "Last call",
    ({ call_seconds, call_spread = 0 }) =>
      call_seconds ? `${duration(call_seconds)} ± ${duration(call_spread / 2)}` : "–",
  ],
];

function BeforeAndAfter({ before, after }: { before: Totals; after: Totals }) {
  return (
    <table class="cd-table" aria-label="Before and after">
      <thead>
        <tr>
          <td />
          {TOTALS.map(([name]) => (
            <th key={name} class="cd-number">
              {name}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {Object.entries({ Before: before, After: after }).map(([when, totals]) => (
          <tr key={when}>
            <th scope="row">{when}</th>
            {TOTALS.map(([name, show]) => (
              <td key={name} class="cd-number">
                {show(totals)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function FixCard({ fix }: { fix: Fix }) {
  const [form, setForm] = useState<"code" | "patch">("code");
  const patch = (fix.patch ?? "") + (fix.library_patch ?? "");
  const left = fix.remaining.filter((each) => !fix.new_findings.some(({ title }) => title === each.title));
  const text = form === "patch" ? patch : fix.code;
  return (
    <article class="cd-fix">
      <div class="cd-bar">
        <Badge tone={fix.verified ? "good" : "warn"}>{fix.verified ? "verified" : "not verified"}</Badge>
        <b>
          <Prose text={fix.summary} />
        </b>
        <span class="cd-spacer" />
        {patch && <Segments label="Form" value={form} options={FORMS} onChange={setForm} />}
        <CopyButton text={text} label="Copy" />
      </div>
      <CodeBlock text={text} language={form === "patch" ? "diff" : "python"} />
      <p>
        <span class="cd-muted">Cost: </span>
        <Prose text={fix.cost} />
      </p>
      {fix.before && fix.after && <BeforeAndAfter before={fix.before} after={fix.after} />}
      {left.map(({ title, source }, index) => (
        <p key={index}>
          <Badge>remains</Badge> <Prose text={title} /> {source && <SourceLink source={source} />}
        </p>
      ))}
      {fix.new_findings.map(({ title, source }, index) => (
        <p key={index}>
          <Badge tone="warn">new finding</Badge> <Prose text={title} /> {source && <SourceLink source={source} />}
        </p>
      ))}
      {fix.runs_eagerly.map(({ source, whole_function }, index) => (
        <p key={index}>
          <Badge tone="warn">now runs eagerly</Badge> {whole_function && "all of "}
          <code>{whole_function ? source.function : source.text}</code> <SourceLink source={source} />
        </p>
      ))}
      {fix.doubt && (
        <p>
          <span class="cd-muted">Not verified: </span>
          <Prose text={fix.doubt} />
        </p>
      )}
      {fix.library_patch ? (
        <div class="cd-bar">
          <CopyButton text={fix.library_patch} label="Copy the library's patch" />
          <span class="cd-muted">
            It was tried on a copy. Apply it to a checkout of the library, or send it upstream.
          </span>
        </div>
      ) : (
        <Apply rewrites={fix.rewrites} onApply={() => setForm("patch")} />
      )}
    </article>
  );
}

const SCOPES = [
  ["finding", "This finding"],
  ["all", "All findings"],
] as const;

function Searches() {
  const { job, selection, whyNoProbes } = useStore();
  const [scope, setScope] = useLook("fixes");
  const [rerun, setRerun] = useLook("rerun");
  const finding = selection.value.finding ?? 0;
  // While one search runs, its own button is the one that cancels.
  const offers = (own: typeof scope) => !isActive(job.value) || scope === own;
  return (
    <div class="cd-bar cd-wrap">
      <JobButton
        request={offers("finding") ? { job: "advise", finding, rerun } : undefined}
        onStart={() => setScope("finding")}
      >
        Find fixes
      </JobButton>
      <JobButton
        request={offers("all") ? { job: "advise", all: true, rerun } : undefined}
        onStart={() => setScope("all")}
      >
        Fix all
      </JobButton>
      {!whyNoProbes.value && (
        <label class="cd-bar" title="For what a replay cannot hold, such as a scheduler. It runs in a scratch copy.">
          <input type="checkbox" checked={rerun} onChange={() => setRerun(!rerun)} />
          Run the cells again for each trial
        </label>
      )}
    </div>
  );
}

export function FixesView() {
  const store = useStore();
  const [scope, setScope] = useLook("fixes");
  const [finding, cures] = [store.selection.value.finding ?? 0, store.cures.value];
  const key = scope === "all" || (cures.has(ALL) && !cures.has(finding) && !isActive(store.job.value)) ? ALL : finding;
  const { fixes = [], advice } = cures.get(key) ?? {};
  const rejected = advice?.rejected ?? [];
  const { kernel } = store.host;
  if (!store.run.findings.length) return <p class="cd-page">There is no finding to fix.</p>;
  return (
    <div class="cd-page">
      {kernel && <Searches />}
      <JobProgress kind="advise" />
      {cures.has(ALL) && cures.has(finding) && (
        <Segments label="Fixes for" value={scope} options={SCOPES} onChange={setScope} />
      )}
      {advice ? (
        <p class="cd-message">
          <Prose text={advice.message || (fixes.length ? "" : "None of the changes that were tried works.")} />
        </p>
      ) : (
        !fixes.length && (
          <p class="cd-muted">
            {kernel
              ? "Find fixes works on the finding above. Fix all looks for one patch that cures every finding."
              : "This recording was saved without a fix for this finding."}
          </p>
        )
      )}
      {!fixes.length && <WhyNoProbes />}
      {fixes.map((fix, index) => (
        <FixCard key={`${key} ${index} ${fix.patch}`} fix={fix} />
      ))}
      {rejected.length > 0 && (
        <Fold title={`${rejected.length} tried without success`}>
          <ul class="cd-hints">
            {rejected.map(({ summary, reason }, index) => (
              <li key={index}>
                <Prose text={summary} />:{" "}
                <span class="cd-muted">
                  <Prose text={reason} />
                </span>
              </li>
            ))}
          </ul>
        </Fold>
      )}
    </div>
  );
}
