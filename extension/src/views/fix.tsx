/** One change that was tried, ours or the user's: its verdict, its evidence, its code and its cost. */

import { useState } from "preact/hooks";
import type { Fix, Totals } from "../model/types";
import { duration, plural } from "../model/words";
import { Apply, CopyButton } from "./applying";
import { Badge, Fold, Prose, Segments, SourceLink } from "./bits";
import { CodeBlock } from "./highlight";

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

/** What is better or worse, in words for each way. */
const MEASURES: Record<Fix["better"][number], [better: string, worse: string]> = {
  faults: ["fewer faults", "more faults"],
  compiles: ["fewer compiles", "more compiles"],
  graph_breaks: ["fewer graph breaks", "more graph breaks"],
  operations: ["more operations compiled", "fewer operations compiled"],
  call_seconds: ["faster", "slower"],
};

/** Whatever would keep a reader from taking a fix. */
export function FixBadges({ fix }: { fix: Fix }) {
  const noun = fix.is_users ? "edit" : fix.workaround ? "workaround" : "fix";
  const [before, after] = [fix.before?.call_seconds, fix.after?.call_seconds];
  const isWorkaround = fix.workaround && !fix.is_users;
  return (
    <>
      <Badge
        tone={fix.same_results === false ? "bad" : fix.verified && !isWorkaround ? "good" : "warn"}
        title={isWorkaround ? "It only compiles less, or raises a limit." : undefined}
      >
        {`${fix.verified ? "verified" : "unverified"} ${noun}`}
      </Badge>
      {fix.worse.includes("call_seconds") && before && after && (
        <Badge tone="warn">a call takes {(after / before).toFixed(1)} times as long</Badge>
      )}
    </>
  );
}

function Fact({ name, text }: { name: string; text: string | false | undefined }) {
  return text ? (
    <p>
      <span class="cd-muted">{name}: </span>
      <Prose text={text} />
    </p>
  ) : null;
}

function Evidence({ fix }: { fix: Fix }) {
  const { counterexample: found, doubt = "" } = fix;
  const others = fix.other_inputs ? `, and on ${plural(fix.other_inputs, "other input")}` : "";
  const differs = found && `in ${found.input}, ${found.difference}`;
  const values = [...(found?.values ?? [])].map(([name, value]) => `${name} = ${value}`);
  const measures = (side: 0 | 1, names: Fix["better"]) =>
    names.map((name) => MEASURES[name]?.[side] ?? name).join(", ");
  return (
    <>
      <Fact name="Not verified" text={doubt} />
      <Fact name="Results differ" text={differs && !doubt.includes(differs) && differs} />
      {values.length > 0 && <CodeBlock text={values.join("\n")} language="python" />}
      <Fact name="Results" text={fix.same_results && `the same on the recorded calls${others}`} />
      <Fact name="Better" text={measures(0, fix.better)} />
      <Fact name="Worse" text={measures(1, fix.worse)} />
    </>
  );
}

function Outcome({ fix }: { fix: Fix }) {
  const left = fix.remaining.filter((found) => !fix.new_findings.some(({ title }) => title === found.title));
  return (
    <>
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
    </>
  );
}

export function EditCard({ fix }: { fix: Fix }) {
  return (
    <article class="cd-fix" aria-label="Your edit">
      <div class="cd-bar" role="alert">
        <FixBadges fix={fix} />
        <b>
          <Prose text={fix.summary} />
        </b>
      </div>
      <Evidence fix={fix} />
      <Fact name="Cost" text={fix.cost} />
      <Outcome fix={fix} />
      {fix.patch && (
        <Fold title="The edit that was checked">
          <CodeBlock text={fix.patch} language="diff" />
        </Fold>
      )}
    </article>
  );
}

export function FixCard({ fix }: { fix: Fix }) {
  const [form, setForm] = useState<"code" | "patch">("code");
  const patch = (fix.patch ?? "") + (fix.library_patch ?? "");
  const text = form === "patch" ? patch : fix.code;
  return (
    <article class="cd-fix">
      <div class="cd-bar">
        <FixBadges fix={fix} />
        <b>
          <Prose text={fix.summary} />
        </b>
        <span class="cd-spacer" />
        {patch && <Segments label="Form" value={form} options={FORMS} onChange={setForm} />}
        <CopyButton text={text} label="Copy" />
      </div>
      <CodeBlock text={text} language={form === "patch" ? "diff" : "python"} />
      <Fact name="Cost" text={fix.cost} />
      <Evidence fix={fix} />
      <Outcome fix={fix} />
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
