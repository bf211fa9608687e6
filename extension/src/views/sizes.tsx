/** A field and a slider for each size, with presets from the recorded calls. */

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Call, Run, Tie } from "../model/types";
import { clip, signature } from "../model/words";
import { equal } from "../shapes/evaluate";
import type { Scalar } from "../shapes/expr";
import { showValue } from "../shapes/printing";
import { useStore } from "../state/store";
import {
  followers,
  functionNames,
  isExtent,
  isPrivate,
  readSize,
  sameValues,
  settingsFor,
  sizeGroups,
  sizeNames,
} from "../whatif/sizes";
import { formulaOf } from "../whatif/ties";
import { Choice, classes, Toggle, useLimit } from "./bits";
import { useUniqueId } from "./rows";

const MAX_PRESETS = 100;
const STEPS = 200;

/** What a slider spans: all that was recorded, with room to spare. */
function span(run: Run, name: string): [number, number] {
  const seen = run.calls.map((call) => Number(call.values.get(name) ?? 0)).filter(Number.isFinite);
  const most = seen.reduce((a, b) => Math.max(a, Math.abs(b)), 0);
  const end = 2 ** Math.ceil(Math.log2(Math.max(most * 2, Number.isInteger(most) ? 16 : 1)));
  return [seen.some((value) => value < 0) ? -end : 0, end];
}

/** At the chosen sizes. An attribute is among those only once it has been set. */
function useValue(name: string): Scalar | undefined {
  const { point, recorded, base } = useStore();
  return point.value?.values.get(name) ?? (base.value?.values.has(name) ? undefined : recorded.value.get(name));
}

function NumberField({ name, slider }: { name: string; slider?: string }) {
  const store = useStore();
  const id = useUniqueId();
  const recorded = store.recorded.value.get(name);
  const value = useValue(name);
  const settings = store.settings.value;
  // What is being typed, while it is not yet the value: `-`, `1.` or nothing.
  const [draft, setDraft] = useState<{ text: string; value: Scalar | undefined }>();
  const typed = draft && equal(draft.value, value) ? draft.text : undefined;
  useLayoutEffect(() => {
    if (document.activeElement?.id !== id) setDraft(undefined);
  }, [settings, id]);
  const read = typed === undefined ? undefined : readSize(name, typed, recorded);
  const problem = typeof read === "string" ? read : undefined;
  const onInput = ({ currentTarget: { value: text } }: { currentTarget: HTMLInputElement }) => {
    const next = readSize(name, text, recorded);
    setDraft({ text, value: typeof next === "string" ? value : next });
    if (typeof next !== "string") store.set([[name, next]]);
  };
  const isFloat = typeof recorded === "number";
  const [min, max] = useMemo(() => span(store.run, name), [store, name]);
  return (
    <div class={classes("cd-field", settings.has(name) && "cd-set")}>
      <label for={id} title={name}>
        <bdi>{name}</bdi>
      </label>
      <input
        id={id}
        type="number"
        min={isExtent(name) ? 0 : undefined}
        step={isFloat ? "any" : 1}
        value={typed ?? String(value ?? "")}
        aria-invalid={problem !== undefined}
        title={settings.has(name) ? `Recorded as ${showValue(recorded)}` : undefined}
        onInput={onInput}
        onBlur={() => setDraft(undefined)}
      />
      {slider && (
        <input
          type="range"
          aria-label={slider}
          tabIndex={-1}
          {...{ min, max, step: isFloat ? (max - min) / STEPS : 1 }}
          value={Number(value)}
          onInput={onInput}
        />
      )}
      {problem && (
        <span class="cd-problem" role="alert">
          {problem}
        </span>
      )}
    </div>
  );
}

/** The settings that are not sizes: strides, types and flags. */
function OtherField({ name }: { name: string }) {
  const store = useStore();
  const value = useValue(name);
  if (typeof value !== "boolean" && typeof value !== "string") return <NumberField name={name} />;
  const seen = store.run.calls.map((call) => call.values.get(name)).filter((each) => typeof each === "string");
  const choices = typeof value === "boolean" ? [true, false] : [...new Set([...seen, value])];
  return (
    <div class={classes("cd-field", store.settings.value.has(name) && "cd-set")}>
      <label title={name}>
        <bdi>{name}</bdi>
      </label>
      <Choice
        label={name}
        value={choices.findIndex((choice) => choice === value)}
        options={choices.map((choice, index) => [index, showValue(choice)] as const)}
        onChange={(index) => store.set([[name, choices[index] ?? null]])}
      />
    </div>
  );
}

function Presets({ base }: { base: Call }) {
  const store = useStore();
  const presets = useMemo(
    () =>
      store.run.calls
        .filter((call) => call.function === base.function)
        .slice(-MAX_PRESETS)
        .map((call) => ({ call, settings: settingsFor(base, call), text: clip(signature(call), 60) })),
    [store, base],
  );
  if (presets.length < 2) return null;
  const values = store.point.value?.values ?? new Map();
  const current = presets.findLastIndex(({ call }) => sameValues(call.values, values));
  return (
    <Choice
      label="Recorded calls"
      value={current}
      options={[
        [-1, "Recorded calls…", true],
        ...presets.map(
          ({ call, settings, text }, index) => [index, `Call ${call.number}: ${text}`, !settings] as const,
        ),
      ]}
      onChange={(index) => store.goTo(base.function, presets[index]?.settings ?? new Map())}
    />
  );
}

function Reset() {
  const { settings } = useStore();
  return (
    <button
      type="button"
      class="cd-button"
      disabled={!settings.value.size}
      onClick={() => (settings.value = new Map())}
    >
      Reset
    </button>
  );
}

const EVIDENCE = {
  guards: "An op needs this",
  calls: "They changed together in the recorded calls",
  mask: "By its name and its sizes, this is a mask for that input",
  eager: "Eager mode rejects a change of one alone",
};

function Followers({ ties }: { ties: Tie[] }) {
  const store = useStore();
  const [limit, more] = useLimit(ties.length, 4);
  return (
    <ul class="cd-ties" aria-label="Sizes that follow">
      {ties.slice(0, limit).map((tie) => (
        <li key={tie.size} title={EVIDENCE[tie.because]}>
          <code>
            {tie.size} = {formulaOf(tie)} = <b>{showValue(store.point.value?.values.get(tie.size))}</b>
          </code>{" "}
          <button type="button" class="cd-link" aria-label={`Untie ${tie.size}`} onClick={() => store.untie(tie)}>
            Untie
          </button>
        </li>
      ))}
      {more && <li>{more}</li>}
    </ul>
  );
}

function OtherFields({ names }: { names: string[] }) {
  const [limit, more] = useLimit(names.length, 48);
  return (
    <div class="cd-tensor cd-others">
      {names.slice(0, limit).map((name) => (
        <OtherField key={name} name={name} />
      ))}
      {more}
    </div>
  );
}

function Fields({ base }: { base: Call }) {
  const store = useStore();
  const [open, setOpen] = useState<"others" | "state">();
  const tied = store.point.value ? followers(store.point.value) : new Map<string, Tie>();
  const groups = sizeGroups(base)
    .map(({ input, names }) => ({ input, names, free: names.filter((name) => !tied.has(name)) }))
    .filter(({ free }) => free.length);
  const state = [...store.recorded.value.keys()].filter(
    (name) => !base.values.has(name) && !name.endsWith(".training"),
  );
  const [limit, more] = useLimit(groups.length, 12);
  const sizes = new Set(sizeNames(base));
  const rest = [...base.values]
    .filter(([name, value]) => !sizes.has(name) && value !== null && !isPrivate(name))
    .map(([name]) => name);
  const functions = functionNames(store.run);
  return (
    <div class="cd-sizes" role="group" aria-label="Sizes">
      <div class="cd-bar">
        <h4>Sizes of</h4>
        {functions.length > 1 ? (
          <Choice
            label="Function"
            value={base.function}
            options={functions.map((name) => [name, name] as const)}
            onChange={(name) => store.goTo(name, new Map())}
          />
        ) : (
          <code class="cd-ellipsis">{base.function}</code>
        )}
        <span class="cd-spacer" />
        {rest.length > 0 && (
          <Toggle open={open === "others"} onToggle={() => setOpen(open === "others" ? undefined : "others")}>
            Strides and flags
          </Toggle>
        )}
        {state.length > 0 && (
          <Toggle open={open === "state"} onToggle={() => setOpen(open === "state" ? undefined : "state")}>
            Attributes
          </Toggle>
        )}
        <Presets base={base} />
        <Reset />
      </div>
      <div class="cd-fields">
        {groups.slice(0, limit).map(({ input, names, free }) => (
          <div key={input} class="cd-tensor">
            {free.map((name) => (
              <NumberField key={name} name={name} slider={`Slider ${names.indexOf(name)} of ${input}`} />
            ))}
          </div>
        ))}
        {!groups.length && <span class="cd-muted">It takes no tensor and no number.</span>}
        {more}
      </div>
      {tied.size > 0 && <Followers ties={[...tied.values()]} />}
      {open && <OtherFields key={open} names={open === "state" ? state : rest} />}
    </div>
  );
}

export function Sizes() {
  const base = useStore().base.value;
  return base ? <Fields key={base.function} base={base} /> : null;
}
