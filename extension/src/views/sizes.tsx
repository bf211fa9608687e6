/** A field and a slider for each size, with presets from the recorded calls. */

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Call, Run } from "../model/types";
import { clip, signature } from "../model/words";
import { equal } from "../shapes/evaluate";
import type { Scalar } from "../shapes/expr";
import { showValue } from "../shapes/printing";
import { useStore } from "../state/store";
import {
  functionNames,
  isExtent,
  isPrivate,
  readSize,
  sameValues,
  settingsFor,
  sizeGroups,
  sizeNames,
} from "../whatif/sizes";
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

function NumberField({ name, base, slider }: { name: string; base: Call; slider?: string }) {
  const store = useStore();
  const id = useUniqueId();
  const recorded = base.values.get(name);
  const value = store.point.value?.values.get(name);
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
function OtherField({ name, base }: { name: string; base: Call }) {
  const store = useStore();
  const value = store.point.value?.values.get(name);
  if (typeof value !== "boolean" && typeof value !== "string") return <NumberField name={name} base={base} />;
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

function Fields({ base }: { base: Call }) {
  const store = useStore();
  const [others, setOthers] = useState(false);
  const groups = sizeGroups(base);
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
          <Toggle open={others} onToggle={() => setOthers(!others)}>
            Strides and flags
          </Toggle>
        )}
        <Presets base={base} />
        <Reset />
      </div>
      <div class="cd-fields">
        {groups.slice(0, limit).map(({ input, names }) => (
          <div key={input} class="cd-tensor">
            {names.map((name, dim) => (
              <NumberField key={name} name={name} base={base} slider={`Slider ${dim} of ${input}`} />
            ))}
          </div>
        ))}
        {!groups.length && <span class="cd-muted">It takes no tensor and no number.</span>}
        {more}
      </div>
      {others && (
        <div class="cd-tensor cd-others">
          {rest.slice(0, limit * 8).map((name) => (
            <OtherField key={name} name={name} base={base} />
          ))}
        </div>
      )}
    </div>
  );
}

export function Sizes() {
  const base = useStore().base.value;
  return base ? <Fields key={base.function} base={base} /> : null;
}
