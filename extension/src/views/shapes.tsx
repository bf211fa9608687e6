/** Which sizes are symbolic, static or tied, and why; and the compile's expressions as trees. */

import { dimensions } from "../graph/describe";
import { namesOfSize } from "../graph/provenance";
import type { Compile, Guard, SizeSymbol } from "../model/types";
import { type Expr, isConstant, type Scalar, variables } from "../shapes/expr";
import { show, showValue } from "../shapes/printing";
import { useStore } from "../state/store";
import { Badge, classes, CompileChoice, FrameNote, Lacking, Prose, SourceLink, type Tone, useLimit } from "./bits";
import { ExpressionTree } from "./tree";

const WHY_SYMBOLIC: Record<NonNullable<SizeSymbol["reason"]>, string> = {
  marked: "marked as dynamic",
  unbacked: "marked with `mark_unbacked`",
  dynamic: "compiled with dynamic sizes",
  listed: "listed in `dynamic_sources`, or a setting like it",
  automatic: "it changed between calls",
  rank: "the tensor's number of dimensions changed between calls",
  profile: "it changed in an earlier start of the program, as Dynamo's profile on disk says",
  inherited: "it was symbolic before the graph break",
  data: "depends on data",
};
const WHY_STATIC = new Map(
  Object.entries({
    parameter: "the sizes of a `Parameter` are static",
    marked: "marked with `mark_static`",
    option: "compiled with `dynamic=False`, or with automatic dynamic shapes off",
    zero_one: "sizes 0 and 1 are always static",
    unchanged: "it had not changed so far",
  }),
);
const UNKNOWN = "the recording does not say why";
const WHY_PINNED = new Map(
  Object.entries({
    static: UNKNOWN,
    zero_one: "sizes 0 and 1 are compiled apart",
    duck: "they were equal in the first call",
    marked: "marked so",
    cache: "a guard from the disk cache",
  }),
);

interface Row {
  name: string;
  symbol?: SizeSymbol;
  state: [Tone, string];
  extent: string;
  why: string;
  guard?: number;
}

function range({ lower, upper }: SizeSymbol): string {
  const end = (bound: Scalar, sign: string) =>
    bound === null || !isFinite(Number(bound)) ? `${sign}∞` : showValue(bound);
  return `${end(lower, "-")} … ${end(upper, "")}`;
}

function whyPinned(guard: Guard | undefined): string {
  if (!guard) return "";
  const asker = guard.op ?? "code";
  return WHY_PINNED.get(guard.cause ?? "") ?? `${asker} needed it${guard.stage ? ` in ${guard.stage}` : ""}`;
}

/** The position of the guard that sets a size equal to something that `fits`. */
function equation(compile: Compile, names: string[], fits: (other: Expr) => boolean): number | undefined {
  const index = compile.guards.findIndex(
    ({ expr, kind }) =>
      kind === "shape" &&
      typeof expr === "object" &&
      expr[0] === "eq" &&
      [1, 2].some((side) => names.includes(expr[side] as string) && fits(expr[3 - side] as Expr)),
  );
  return index < 0 ? undefined : index;
}

function symbolRows(compile: Compile, symbol: SizeSymbol): Row[] {
  const [name = symbol.name, ...others] = symbol.sources;
  const { replacement } = symbol;
  const row = (own: string, state: Row["state"], extent: string, guard?: number): Row => {
    return { name: own, symbol, state, extent, guard, why: whyPinned(compile.guards[guard ?? -1]) };
  };
  const tied = others
    .filter((other) => !other.includes(".stride("))
    .map((other) =>
      row(
        other,
        ["warn", "tied"],
        `= ${name}`,
        equation(compile, [other], (each) => each === name),
      ),
    );
  if (replacement !== undefined) {
    const constant = isConstant(replacement);
    const guard = equation(compile, [name, ...others], (other) => isConstant(other) === constant);
    return [row(name, ["warn", constant ? "specialized" : "tied"], `= ${show(replacement)}`, guard), ...tied];
  }
  const isInput = symbol.sources.length > 0 || symbol.reason !== "data";
  const state: Row["state"] = isInput ? ["good", "symbolic"] : ["info", "from data"];
  const unnamed = "an input's size, whose name and value the log lacks";
  const reason = symbol.reason ? WHY_SYMBOLIC[symbol.reason] : symbol.sources.length ? UNKNOWN : unnamed;
  return [
    {
      name,
      symbol,
      state,
      extent: symbol.sources.length || !isInput ? range(symbol) : "",
      why: symbol.op ? `made by ${symbol.op}` : reason,
    },
    ...tied,
  ];
}

function rowsOf(compile: Compile): Row[] {
  const rows = compile.symbols.flatMap((symbol) => symbolRows(compile, symbol));
  const named = new Set(rows.map((row) => row.name));
  for (const [name, value] of compile.example) {
    if (named.has(name) || !["bigint", "number"].includes(typeof value) || /\.(stride|dim|storage_offset)\(/.test(name))
      continue;
    const guard = equation(compile, [name], isConstant);
    if (guard === undefined) continue;
    const why = WHY_STATIC.get(compile.static.get(name) ?? "") ?? whyPinned(compile.guards[guard]);
    rows.push({ name, state: ["plain", "static"], extent: `= ${showValue(value)}`, why, guard });
  }
  const order = [...compile.example.keys()];
  const rank = (row: Row) => (order.includes(row.name) ? order.indexOf(row.name) : order.length);
  return rows.sort((a, b) => rank(a) - rank(b));
}

function Now({ compile, name }: { compile: Compile; name: string }) {
  const value = useStore().frame(compile).values.get(name);
  return <>{value === undefined ? "–" : showValue(value)}</>;
}

function SizeTable({ compile, rows }: { compile: Compile; rows: Row[] }) {
  const store = useStore();
  const [limit, more] = useLimit(rows.length, 24);
  const { size } = store.focus.value;
  return (
    <>
      <table class="cd-table">
        <thead>
          <tr>
            {["Size", "Symbol", "State", "Range", "Example", "Now", "Why"].map((title, index) => (
              <th key={title} class={index === 4 || index === 5 ? "cd-number" : undefined}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map(({ name, symbol, state, extent, why, guard }, index) => {
            const source = compile.guards[guard ?? -1]?.source ?? (symbol?.sources.length ? undefined : symbol?.source);
            const example = compile.example.get(name) ?? symbol?.example ?? undefined;
            return (
              <tr key={index} class={size === name ? "cd-lit" : undefined}>
                <td>
                  <button
                    type="button"
                    class={classes("cd-link cd-mono", name.length < 30 && "cd-nowrap")}
                    aria-pressed={size === name}
                    title="Light up the nodes and guards that use it"
                    onClick={() => store.pick({ size: size === name ? undefined : name })}
                  >
                    {name}
                  </button>
                </td>
                <td class="cd-mono cd-muted">{symbol?.name}</td>
                <td>
                  <Badge tone={state[0]}>{state[1]}</Badge>
                </td>
                <td class={classes("cd-mono", extent.length < 24 && "cd-nowrap")}>{extent}</td>
                <td class="cd-number">{example === undefined ? "–" : showValue(example)}</td>
                <td class="cd-number">
                  <Now compile={compile} name={name} />
                </td>
                <td>
                  <Prose text={why} /> {source && <SourceLink source={source} compile={compile.id} />}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {more}
    </>
  );
}

/** The findings' expressions, then each distinct size that the graphs compute. */
function expressionsOf(compile: Compile, named: [string, Expr][]): [string | undefined, Expr][] {
  const computed = new Map<string, Expr>();
  for (const { graph, is_pass } of compile.stages) {
    for (const dim of (is_pass ? [] : (graph?.nodes ?? [])).flatMap((node) => node.values.flatMap(dimensions))) {
      if (typeof dim === "object" && !isConstant(dim)) computed.set(show(dim), dim);
    }
  }
  return [...named, ...[...computed.values()].map((expr): [undefined, Expr] => [undefined, expr])];
}

export function ShapesView() {
  const store = useStore();
  const { compile, size } = store.focus.value;
  const named = store.run.findings
    .filter((finding) => finding.compile === compile?.id)
    .flatMap((finding) => finding.expressions.flatMap(({ parts }) => parts.slice(0, 1)))
    .map((part): [string, Expr] => [part.name, part.expr]);
  const all = compile ? expressionsOf(compile, named) : [];
  const expressions =
    size && compile
      ? all.filter(([, expr]) => variables(expr).some((name) => namesOfSize(compile, size).includes(name)))
      : all;
  const [limit, more] = useLimit(expressions.length, 12);
  if (!compile) return <Lacking>The recording holds no compile.</Lacking>;
  const rows = rowsOf(compile);
  return (
    <>
      <div class="cd-toolbar">
        <CompileChoice compile={compile} />
        <span class="cd-spacer" />
        <FrameNote compile={compile} />
      </div>
      <div class="cd-page">
        {rows.length ? (
          <SizeTable compile={compile} rows={rows} />
        ) : (
          <Lacking>The recording holds no size of compile {compile.id}.</Lacking>
        )}
        {expressions.length > 0 && (
          <section>
            <h4>Expressions{size && ` that use ${size}`}</h4>
            {expressions.slice(0, limit).map(([name, expr]) => (
              <ExpressionTree key={`${name} ${show(expr)}`} {...{ name, expr, compile }} depth={name ? 2 : 0} />
            ))}
            {more}
          </section>
        )}
      </div>
    </>
  );
}
