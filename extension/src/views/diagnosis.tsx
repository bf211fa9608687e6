/** The finding in focus: the user's line, the cause, and its expressions at the chosen sizes. */

import { useState } from "preact/hooks";
import { type Happened, whatHappened } from "../model/outcome";
import type { Compile, Expression, Finding } from "../model/types";
import { assignments, clip, spaced } from "../model/words";
import { equal, evaluate, NoValue, truth } from "../shapes/evaluate";
import { show, showValue } from "../shapes/printing";
import { ALL, useStore } from "../state/store";
import { Badge, classes, CompilerLine, Icon, IconButton, Prose, SourceLine, Toggle, toneOfFinding } from "./bits";
import { FixBadges } from "./fix";
import { CodeBlock } from "./highlight";

export function Title({ finding }: { finding: Finding }) {
  return <Prose text={finding.title || spaced(finding.kind)} />;
}

function Parts({ expression, compile }: { expression: Expression; compile?: Compile }) {
  const store = useStore();
  const frame = compile && store.frame(compile);
  const values = frame?.live ? frame.values : undefined;
  const broken = values ? expression.assumes.filter((guard) => truth(guard, values) === false) : [];
  const assumed = broken.length ? broken.map(show).join(" and ") : expression.assumes_text;
  return (
    <div class="cd-parts">
      <table>
        <thead>
          <tr>
            <td colSpan={2} />
            <th>recorded</th>
            {values && <th>now</th>}
          </tr>
        </thead>
        <tbody>
          {expression.parts.map((part) => {
            const now = values && evaluate(part.expr, values);
            const moved = now instanceof NoValue ? part.value !== null : !equal(now, part.value);
            return (
              <tr key={part.name}>
                <th scope="row">{part.name === part.text ? "" : `${part.name} =`}</th>
                <td>{part.text}</td>
                <td class="cd-number">{part.value === null ? "unknown" : showValue(part.value)}</td>
                {values && (
                  <td
                    class={classes(
                      "cd-number",
                      moved && "cd-moved",
                      broken.length > 0 && part === expression.parts[0] && "cd-stale",
                    )}
                  >
                    {showValue(now)}
                  </td>
                )}
              </tr>
            );
          })}
        </tbody>
      </table>
      {/* One line in either case, so that the fields below do not move under the pointer. */}
      {expression.assumes.length > 0 && (
        <p class={classes("cd-assumes", broken.length > 0 && "cd-warn")} title={assumed}>
          {broken.length > 0 && <Icon name="warn" />}
          {broken.length ? "No longer holds: derived under " : "Derived under "}
          {assumed ? <code>{assumed}</code> : "the guards that the compile had added"}
          {broken.length > 0 && ". A probe gives the true value."}
        </p>
      )}
    </div>
  );
}

function BestFix({ index }: { index: number }) {
  const store = useStore();
  const fix = (store.cures.value.get(index) ?? store.cures.value.get(ALL))?.fixes.find(
    (each) => each.verified && !each.remaining.some(({ title }) => title === store.run.findings[index]?.title),
  );
  if (!fix) return null;
  return (
    <p class="cd-best-fix">
      <FixBadges fix={fix} />
      <button type="button" class="cd-link" onClick={() => store.show("fixes")}>
        <Prose text={fix.summary} />
      </button>
    </p>
  );
}

function Cause({ finding }: { finding: Finding }) {
  const store = useStore();
  const { because } = finding;
  const cause = store.run.findings[because ?? -1];
  if (!cause || because === undefined) return null;
  return (
    <p class="cd-best-fix">
      <Badge>because of</Badge>
      <button type="button" class="cd-link" onClick={() => store.pickFinding(because)}>
        <Title finding={cause} />
      </button>
    </p>
  );
}

function Details({ finding, index }: { finding: Finding; index: number }) {
  const store = useStore();
  const [open, setOpen] = useState("");
  const compile = store.run.compileById.get(finding.compile ?? "");
  const folds = [
    finding.hints.length > 0 && "Things to try",
    finding.callers.length > 1 && "Callers",
    finding.explanation && finding.message && "Compiler's message",
    finding.traceback && "Traceback",
  ].filter((title) => typeof title === "string" && title !== "") as string[];
  const showGuards = () =>
    store.pick({
      finding: index,
      compile: finding.closest ?? finding.compile,
      guard: finding.guards[0],
      view: "guards",
    });
  return (
    <>
      <div class="cd-actions">
        {folds.map((title) => (
          <Toggle key={title} open={open === title} onToggle={() => setOpen(open === title ? "" : title)}>
            {title}
          </Toggle>
        ))}
        <span class="cd-spacer" />
        {finding.node && compile && (
          <button type="button" class="cd-link" onClick={() => store.pickFinding(index, "graph")}>
            Show the node
          </button>
        )}
        {finding.guards.length > 0 && (
          <button type="button" class="cd-link" onClick={showGuards}>
            Show the guard
          </button>
        )}
      </div>
      {open === "Things to try" && (
        <ul class="cd-hints">
          {finding.hints.map((hint) => (
            <li key={hint}>
              <Prose text={hint} /> <span class="cd-muted">(not tested)</span>
            </li>
          ))}
        </ul>
      )}
      {open === "Callers" &&
        finding.callers.map((source, position) => (
          <SourceLine key={position} source={source} compile={finding.compile} />
        ))}
      {open === "Compiler's message" && (
        <>
          {finding.compiler_source && <CompilerLine source={finding.compiler_source} />}
          <CodeBlock text={finding.message} language="text" />
        </>
      )}
      {open === "Traceback" && <CodeBlock text={finding.traceback ?? ""} language="text" />}
    </>
  );
}

function Headline({ tone, title, detail }: Happened) {
  return (
    <>
      <div class={`cd-title cd-${tone}`}>
        <Icon name={tone} />
        <h3>
          <Prose text={title} />
        </h3>
      </div>
      {detail && <p class="cd-explanation">{detail}</p>}
    </>
  );
}

export function Diagnosis() {
  const store = useStore();
  const { run } = store;
  const { finding } = store.focus.value;
  const happened = whatHappened(run);
  if (!finding) {
    return (
      <header class="cd-diagnosis">
        {happened && <Headline {...happened} />}
        {run.compared !== undefined && (
          <p class="cd-explanation">
            Compared with eager mode: {run.compared} of {run.call_count} calls.
          </p>
        )}
      </header>
    );
  }
  const index = run.findings.indexOf(finding);
  const tone = toneOfFinding(finding);
  const compile = run.compileById.get(finding.compile ?? "");
  const count = run.findings.length;
  const sizes = new Map([...finding.sizes].filter(([, value]) => value !== null));
  const context = [finding.call && `call ${finding.call}`, clip(assignments(sizes), 200)].filter(Boolean);
  return (
    <header class="cd-diagnosis">
      {happened && <Headline {...happened} />}
      <div class={`cd-title cd-${tone}`}>
        <Icon name={tone} />
        <h3>
          <Title finding={finding} />
        </h3>
        {finding.expected && <Badge tone="good">expected</Badge>}
        {finding.outdated && <Badge>this code has been rewritten since</Badge>}
        {count > 1 && (
          <span class="cd-pager">
            <IconButton icon="back" label="Previous finding" onClick={() => store.pickFinding((index || count) - 1)} />
            {index + 1} of {count}
            <IconButton icon="chevron" label="Next finding" onClick={() => store.pickFinding((index + 1) % count)} />
          </span>
        )}
      </div>
      {(finding.source || finding.related.length > 0) && (
        <div class="cd-blamed">
          {[finding.callers.slice(0, 1), finding.source ?? [], finding.related].flat().map((source, position) => (
            <SourceLine key={position} source={source} compile={finding.compile} />
          ))}
        </div>
      )}
      <p class="cd-explanation">
        <Prose text={finding.explanation || finding.message} />
        {tone === "bad" && sizes.size > 0 && <span class="cd-muted"> ({context.join(": ")})</span>}
      </p>
      {finding.expressions.map((expression, position) => (
        <Parts key={position} expression={expression} compile={compile} />
      ))}
      <Cause finding={finding} />
      <BestFix index={index} />
      <Details key={index} finding={finding} index={index} />
    </header>
  );
}
