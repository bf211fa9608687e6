/** Changes that were tried, each with its code, its patch and its cost. */

import { useState } from "preact/hooks";
import type { Fix } from "../model/types";
import { useStore } from "../state/store";
import { Apply, CopyButton } from "./applying";
import { Badge, Fold, Prose, Segments, SourceLink } from "./bits";
import { CodeBlock } from "./highlight";
import { JobButton, JobProgress, WhyNoProbes } from "./job";

const FORMS = [
  ["code", "Code"],
  ["patch", "Patch"],
] as const;

function FixCard({ fix }: { fix: Fix }) {
  const [form, setForm] = useState<"code" | "patch">("code");
  const text = form === "patch" ? (fix.patch ?? "") : fix.code;
  return (
    <article class="cd-fix">
      <div class="cd-bar">
        <Badge tone={fix.verified ? "good" : "warn"}>{fix.verified ? "verified" : "not verified"}</Badge>
        <b>
          <Prose text={fix.summary} />
        </b>
        <span class="cd-spacer" />
        {fix.patch && <Segments label="Form" value={form} options={FORMS} onChange={setForm} />}
        <CopyButton text={text} label="Copy" />
      </div>
      <CodeBlock text={text} language={form === "patch" ? "diff" : "python"} />
      <p>
        <span class="cd-muted">Cost: </span>
        <Prose text={fix.cost} />
      </p>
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
      <Apply rewrites={fix.rewrites} onApply={() => setForm("patch")} />
    </article>
  );
}

export function FixesView() {
  const store = useStore();
  const finding = store.selection.value.finding ?? 0;
  const { fixes = [], advice } = store.cures.value.get(finding) ?? {};
  const rejected = advice?.rejected ?? [];
  const { kernel } = store.host;
  return (
    <div class="cd-page">
      {kernel && store.run.findings.length > 0 && (
        <div class="cd-bar">
          <JobButton request={{ job: "advise", finding }}>Find fixes</JobButton>
          <span class="cd-muted">
            Tries changes for the finding above against the recorded calls. Those that give up the least come first.
          </span>
        </div>
      )}
      <JobProgress kind="advise" />
      {!store.run.findings.length && <p>There is no finding to fix.</p>}
      {advice && (
        <p class="cd-message">
          <Prose text={advice.message || (fixes.length ? "" : "None of the changes that were tried works.")} />
        </p>
      )}
      {!fixes.length && !advice && !kernel && store.run.findings.length > 0 && (
        <p>This recording was saved without a fix for this finding.</p>
      )}
      {!fixes.length && store.run.findings.length > 0 && <WhyNoProbes />}
      {fixes.map((fix, index) => (
        <FixCard key={`${finding} ${index} ${fix.patch}`} fix={fix} />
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
