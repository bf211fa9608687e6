import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { evaluate, NoValue } from "../src/shapes/evaluate";
import { type Expr, readScalar, readScalars, type ScalarJson } from "../src/shapes/expr";
import { show, showValue } from "../src/shapes/printing";

/** tests/shapes/test_vectors.py writes these, and checks them against torch and against Python's evaluator. */
interface Vector {
  expr: Expr;
  text: string;
  /** The value of each variable in turn, then the result as Python prints it, `undefined` or `unknown`. */
  cases: [...ScalarJson[], string][];
  /** The result comes from the platform's maths library, so its last digits may differ. */
  inexact?: boolean;
}

for (const { expr, text, cases, inexact } of JSON.parse(readFileSync("test/vectors.json", "utf8")) as Vector[]) {
  test(text, () => {
    assert.equal(show(expr), text);
    for (const row of cases) {
      const values = readScalars(Object.fromEntries(row.slice(0, -1).map((value, at) => ["abcdef"[at], value])));
      const value = evaluate(expr, values);
      const [actual, expected] = [value instanceof NoValue ? value.kind : showValue(value), row.at(-1)];
      const close = inexact && typeof value === "number" && Math.abs(value / Number(expected) - 1) < 1e-14;
      if (!close) assert.equal(actual, expected, `at ${row.slice(0, -1).map((each) => showValue(readScalar(each)))}`);
    }
  });
}
