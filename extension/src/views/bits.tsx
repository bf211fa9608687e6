/** The small parts that all views share. */

import { type ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { shared } from "../hosts/shared";
import { groupBy } from "../memo";
import type { Finding, Compile, Source } from "../model/types";
import { compileLabel, place } from "../model/words";
import { useStore } from "../state/store";
import { Highlighted, languageOf } from "./highlight";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";
const ICONS = {
  good: `${CIRCLE}M5.3 8.2l1.9 1.9 3.5-3.9`,
  warn: "M8 2.2l6.3 11.1H1.7zM8 6.5v3M8 11.4v.1",
  bad: `${CIRCLE}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  info: `${CIRCLE}M8 7.4V11M8 5.1v.1`,
  plain: `${CIRCLE}M6.3 6.4a1.75 1.75 0 1 1 2.6 1.5c-.6.4-.9.7-.9 1.3M8 11.2v.1`,
  assumed: `${CIRCLE}M5.5 8h5`,
  chevron: "M6 4l4 4-4 4",
  back: "M10 4L6 8l4 4",
  left: "M13 8H3M7 4L3 8l4 4",
  right: "M3 8h10M9 4l4 4-4 4",
  open: "M9.5 2.5h4v4M13.5 2.5L8 8M11.5 9.5v4h-9v-9h4",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
};

export function Icon({ name }: { name: keyof typeof ICONS }) {
  return (
    <svg class={`cd-icon cd-icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

/** One that is `idle` keeps the keyboard's focus, which a disabled one would drop. */
export function IconButton(props: { icon: keyof typeof ICONS; label: string; onClick(): void; idle?: boolean }) {
  const { icon, label, idle, onClick } = props;
  return (
    <button
      type="button"
      class="cd-icon-button"
      aria-label={label}
      title={label}
      aria-disabled={idle}
      onClick={onClick}
    >
      <Icon name={icon} />
    </button>
  );
}

const TONES = new Map<string, Tone>([
  ...["ok", "reuse", "hit"].map((word) => [word, "good"] as const),
  ...["recompile", "recompile_limit", "eager", "timeout", "fallback", "unfinished", "divergence", "unread_text"].map(
    (w) => [w, "warn"] as const,
  ),
  ["misuse", "warn"],
  ...["error", "crash", "wrong_result", "failed"].map((word) => [word, "bad"] as const),
  ...["compile", "graph_break", "specialized", "cudagraphs_skipped", "extern"].map((word) => [word, "info"] as const),
]);

/** The tone of a verdict, an outcome, or the kind of a finding or lowering. */
export function toneOf(word: string): Tone {
  return TONES.get(word) ?? "plain";
}

/** What a healthy program does stays quiet, and so does code that is gone. */
export function toneOfFinding(finding: Finding): Tone {
  return finding.outdated ? "plain" : finding.expected ? "good" : toneOf(finding.kind);
}

export function classes(...names: (string | false | undefined)[]): string {
  return names.filter(Boolean).join(" ");
}

export function Badge({
  tone = "plain",
  title,
  children,
}: {
  tone?: Tone;
  title?: string;
  children: ComponentChildren;
}) {
  return (
    <span class={`cd-badge cd-${tone}`} title={title}>
      {children}
    </span>
  );
}

/** Whether a guard passes: null if that is not known, undefined if no size decides it. */
export function Truth({ holds }: { holds: boolean | null | undefined }) {
  const tone = holds ? "good" : holds === false ? "bad" : "plain";
  return (
    <span class={`cd-truth cd-${tone}`}>
      <Icon name={holds === undefined ? "assumed" : tone} />
      {holds === undefined ? "assumed" : holds === null ? "unknown" : String(holds)}
    </span>
  );
}

/** Sentences in which backticks mark code. */
export function Prose({ text }: { text: string }) {
  return <>{text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}

interface SourceProps {
  source: Source;
  compile?: string;
  /** Shows the line in the panel, for one that has more to it than its place. */
  showHere?(): void;
}

/** Goes to the line's cell or file where the host can, and else shows it in the Code view. */
export function SourceLink({ source, compile, showHere }: SourceProps) {
  const store = useStore();
  const { file, line } = source;
  const go = async (event: MouseEvent) => {
    event.stopPropagation();
    const opened = await shared.shell?.openSource(source, store.run.files.get(file), event.currentTarget as Element);
    if (opened) return;
    if (showHere) showHere();
    else store.pick({ compile, file, line, view: "code" });
  };
  return (
    <button type="button" class="cd-link cd-place" title={`${file}:${line}`} onClick={go}>
      <bdi>{place(source)}</bdi>
    </button>
  );
}

export function SourceLine(props: SourceProps) {
  const { source } = props;
  return (
    <div class="cd-source">
      {source.package && <span class="cd-muted">{source.package}</span>}
      <SourceLink {...props} />
      {source.text && (
        <code>
          <Highlighted text={source.text.trim()} language={languageOf(source.file)} />
        </code>
      )}
    </div>
  );
}

/** A line of the compiler's own code. */
export function CompilerLine({ source }: { source: Source }) {
  return (
    <div class="cd-source">
      <span class="cd-place cd-muted" title={`${source.file}:${source.line}`}>
        <bdi>{place(source)}</bdi>
      </span>
      {source.text && <code class="cd-muted">{source.text.trim()}</code>}
    </div>
  );
}

/** Says what a view has nothing of, and what the recording says that it lacks. */
export function Lacking({ children }: { children: ComponentChildren }) {
  const { notes } = useStore().run;
  return (
    <div class="cd-empty">
      <p>{children}</p>
      {notes.map((note) => (
        <p key={note} class="cd-muted">
          <Prose text={note} />
        </p>
      ))}
    </div>
  );
}

export function Toggle(props: { open: boolean; onToggle(): void; children: ComponentChildren; class?: string }) {
  return (
    <button type="button" class={classes("cd-toggle", props.class)} aria-expanded={props.open} onClick={props.onToggle}>
      <Icon name="chevron" />
      {props.children}
    </button>
  );
}

/** Renders its content only while open, since that may be long. */
export function Fold({ title, children }: { title: ComponentChildren; children: ComponentChildren }) {
  const [open, setOpen] = useState(false);
  return (
    <div class="cd-fold">
      <Toggle open={open} onToggle={() => setOpen(!open)}>
        {title}
      </Toggle>
      {open && <div class="cd-fold-body">{children}</div>}
    </div>
  );
}

/** How many of a long list to show, and the button that shows more. */
export function useLimit(total: number, step: number): [number, ComponentChildren] {
  const [limit, setLimit] = useState(step);
  const more = total > limit && (
    <button type="button" class="cd-link cd-more" onClick={() => setLimit(limit * 4)}>
      Show more ({(total - limit).toLocaleString("en-US")} left)
    </button>
  );
  return [limit, more];
}

export function Choice<T extends string | number>(props: {
  label: string;
  value: T | undefined;
  options: readonly (readonly [value: T, text: string, disabled?: boolean])[];
  onChange(value: NoInfer<T>): void;
  class?: string;
}) {
  const { label, value, options, onChange } = props;
  return (
    <select
      aria-label={label}
      title={label}
      class={props.class}
      value={options.findIndex((option) => option[0] === value)}
      onChange={(event) => onChange(options[Number(event.currentTarget.value)]?.[0] as T)}
    >
      {options.map(([, text, disabled], index) => (
        <option key={index} value={index} disabled={disabled}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Segments<T extends string>(props: {
  label: string;
  value: T;
  options: readonly (readonly [T, string])[];
  onChange(value: NoInfer<T>): void;
}) {
  return (
    <div class="cd-segments" role="group" aria-label={props.label}>
      {props.options.map(([value, text]) => (
        <button key={value} type="button" aria-pressed={value === props.value} onClick={() => props.onChange(value)}>
          {text}
        </button>
      ))}
    </div>
  );
}

/** The compiles of the rank that is shown, and those that belong to none. */
export function useCompiles(): Compile[] {
  const { run, rank } = useStore();
  return run.compiles.filter((each) => rank.value === undefined || (each.rank ?? rank.value) === rank.value);
}

export function CompileChoice({ compile }: { compile: Compile }) {
  const store = useStore();
  const options = useCompiles().map((each) => [each.id, compileLabel(each)] as const);
  const onChange = (id: string) => store.pickCompile(store.run.compileById.get(id) as Compile);
  return <Choice label="Compile" class="cd-compiles" value={compile.id} options={options} onChange={onChange} />;
}

export function RankChoice() {
  const store = useStore();
  const byRank = groupBy(store.run.compiles, (each) => each.rank);
  const ranks = [...byRank.keys()].filter((rank) => rank !== undefined).sort((a, b) => a - b);
  if (ranks.length < 2) return null;
  const plain = (compile?: Compile) => compile?.id.split("@")[0];
  const onChange = (rank: number) => {
    const own = byRank.get(rank) ?? [];
    store.pickCompile((own.find((each) => plain(each) === plain(store.focus.value.compile)) ?? own[0]) as Compile);
  };
  const options = ranks.map((rank) => [rank, `Rank ${rank}`] as const);
  return <Choice<number> label="Rank" value={store.rank.value} options={options} onChange={onChange} />;
}

export function Search(props: { label: string; value: string; onChange(text: string): void; onEnter?(): void }) {
  return (
    <input
      type="search"
      aria-label={props.label}
      placeholder={props.label}
      spellcheck={false}
      value={props.value}
      onInput={(event) => props.onChange(event.currentTarget.value)}
      onKeyDown={(event) => event.key === "Enter" && props.onEnter?.()}
    />
  );
}

/** Warns where a compile's values at the chosen sizes are not those of a real call. */
export function FrameNote({ compile }: { compile: Compile }) {
  const { live, match } = useStore().frame(compile);
  const [tone, text]: [Tone, string] = !live
    ? ["info", "Values are those it was compiled for"]
    : match.failed.length
      ? ["warn", `Compile ${compile.id} does not serve these sizes, so real values may differ`]
      : ["plain", ""];
  return (
    <span class={`cd-note cd-${tone}`}>
      {text && <Icon name={tone} />}
      {text}
    </span>
  );
}

export function Boxed({ height, children }: { height: number; children: ComponentChildren }) {
  return (
    <div class="cd-boxed" style={{ height }}>
      {children}
    </div>
  );
}
