/** The Fixes view: searches for fixes, and the check of the user's own edit. */

import type { ComponentChildren } from "preact";
import { shared } from "../hosts/shared";
import type { Advice } from "../model/types";
import { ALL, isActive, type Request, useLook, useStore } from "../state/store";
import { Badge, Fold, Prose, Segments, type Tone } from "./bits";
import { EditCard, FixCard } from "./fix";
import { JobButton, JobProgress, WhyNoProbes } from "./job";

const WHY_NONE: Record<NonNullable<Advice["why_none"]>, [Tone, string]> = {
  not_needed: ["good", "nothing needs fixing"],
  no_known_cure: ["warn", "no cure is known"],
  all_failed: ["warn", "every change failed"],
  not_tried: ["warn", "nothing could be tried"],
};

const SCOPES = [
  ["finding", "This finding"],
  ["all", "All findings"],
] as const;

function CheckButton({ rerun, children }: { rerun: boolean; children: ComponentChildren }) {
  const { checked } = useStore();
  const request = { job: "verify", cells: [], rerun } satisfies Request;
  const withCells = (button: Element) => ({ ...request, cells: shared.shell?.cells?.(button) ?? [] });
  return (
    <JobButton request={request} atClick={withCells} onStart={() => (checked.value = undefined)}>
      {children}
    </JobButton>
  );
}

function Buttons() {
  const { job, run, selection, whyNoProbes } = useStore();
  const [scope, setScope] = useLook("fixes");
  const [rerun, setRerun] = useLook("rerun");
  const finding = selection.value.finding ?? 0;
  // While one search runs, its own button is the one that cancels.
  const offers = (own: typeof scope) => run.findings.length > 0 && (!isActive(job.value) || scope === own);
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
      <CheckButton rerun={rerun}>Check my edit</CheckButton>
      {!whyNoProbes.value && (
        <label class="cd-bar" title="For what a replay cannot hold, such as a scheduler. It runs in a scratch copy.">
          <input type="checkbox" checked={rerun} onChange={() => setRerun(!rerun)} />
          Run the cells again for each trial
        </label>
      )}
    </div>
  );
}

/** Running the cells again can take long, so it is only offered. */
function CheckedEdit() {
  const { checked, job } = useStore();
  const fix = checked.value;
  if (!fix) return null;
  return (
    <>
      <EditCard fix={fix} />
      {fix.tried === "replay" && !fix.verified && fix.same_results === undefined && !isActive(job.value) && (
        <div class="cd-bar cd-apply">
          <CheckButton rerun>Run the cells again</CheckButton>
          <span class="cd-muted">
            They run from the first, with and without your edit, in a worker. Your kernel and files stay as they are.
          </span>
        </div>
      )}
    </>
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
  const whyNone = advice?.why_none && WHY_NONE[advice.why_none];
  const about = !store.run.findings.length
    ? "There is no finding to fix."
    : kernel
      ? "Find fixes works on the finding above. Fix all looks for one patch that cures every finding."
      : "This recording was saved without a fix for this finding.";
  return (
    <div class="cd-page">
      {kernel && <Buttons />}
      <JobProgress kind="advise" />
      <JobProgress kind="verify" />
      <CheckedEdit />
      {cures.has(ALL) && cures.has(finding) && (
        <Segments label="Fixes for" value={scope} options={SCOPES} onChange={setScope} />
      )}
      {advice ? (
        <p class="cd-message">
          {whyNone && <Badge tone={whyNone[0]}>{whyNone[1]}</Badge>}
          {whyNone && " "}
          <Prose text={advice.message || (fixes.length ? "" : "None of the changes that were tried works.")} />
        </p>
      ) : (
        !fixes.length &&
        !store.checked.value && (
          <p class="cd-muted">
            {about} {kernel && "Check my edit judges what you have changed in the cells and files since."}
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
